"""The CPU's kernels as machine code: compiled once for a user and a kind of processor, then loaded in milliseconds.

Numba's own cache would cost every process over half a second to import and start Numba, fails where nothing is
writable, and keeps an index that ranks race for. Here each kernel is one file, which appears whole or not at all,
and loading it needs only LLVM.
"""

import ctypes
import os
import pkgutil
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

MODULES = {
    "moving": ("run", "copy", "gather", "read", "place"),
    "ordering": ("pack", "shuffle"),
    "resizing": ("blend", "nearest", "bilinear"),
    "editing": ("erase", "recolour", "warp", "blur", "standardize"),
}
CHECKSUM = 8  # bytes at the start of a file; LLVM would end the process for a damaged one

_lock = threading.Lock()
_unsaved: list[Any] = []  # compiled functions, which own their code


@cache
def kernel_address(kernel: tuple) -> int:
    """The C function for a kernel's name and options."""
    with _lock:
        llvm = _llvm()
        symbol = f"{kernel[0]}_{xxhash.xxh3_64_hexdigest(f'{kernel}{_edition()}'.encode())}"
        path = cache_folder() / f"{symbol}.o"
        if not (code := _read(path)):
            function = _compile(kernel)
            if not (code := _object_file(function, symbol)):  # only a Numba unlike those that were tried does that
                _unsaved.append(function)
                return function.address
            _write(path, code)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address(symbol)
        engine.detach()  # so that it is never freed: a thread may be in the code as Python exits
        return address


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hpcreader")


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def _processor() -> dict[str, str]:
    return {"cpu": _llvm().get_host_cpu_name(), "features": _llvm().get_host_cpu_features().flatten()}


def _machine() -> Any:
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(**_processor(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _edition() -> str:
    """All that the machine code depends on, besides the kernel's options."""
    here = Path(__file__).parent
    sources = [here / "tables.py", *(here / "compiled" / f"{name}.py" for name in ("lanes", *MODULES))]
    return (
        f"{xxhash.xxh3_64_hexdigest(b''.join(map(Path.read_bytes, sources)))}{_llvm().llvm_version_info}{_processor()}"
    )


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content[CHECKSUM:] if content[:CHECKSUM] == xxhash.xxh3_64_digest(content[CHECKSUM:]) else None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError):  # with nowhere to keep it, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            Path(private, path.name).write_bytes(xxhash.xxh3_64_digest(code) + code)
            os.replace(Path(private, path.name), path)


def _compile(kernel: tuple) -> Any:
    import numba

    name, *options = kernel
    module = next(module for module, names in MODULES.items() if name in names)
    function = pkgutil.resolve_name(f"{__package__}.compiled.{module}:{name}")(*options)
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    return numba.cfunc(signature, error_model="numpy", forceinline=True)(function)


def _object_file(compiled: Any, symbol: str) -> bytes | None:
    """None if the code calls anything that only Numba has."""
    code = _llvm().parse_assembly(compiled.inspect_llvm())
    for each in code.functions:
        if each.name == compiled.native_name:
            each.name = symbol
        elif not each.is_declaration:
            each.linkage = "internal"
    machine = _machine()
    passes = _llvm().create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(code, _llvm().create_pass_builder(machine, _llvm().create_pipeline_tuning_options()))
    needed = [each.name for each in code.functions if each.is_declaration and not each.name.startswith("llvm.")]
    return machine.emit_object(code) if all(hasattr(ctypes.CDLL(None), name) for name in needed) else None
