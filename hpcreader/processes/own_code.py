"""Sending the user's code to a worker, and telling when what it refers to has changed.

The user's own modules are never imported there, since they may start MPI or truncate a log, and would lack what the
script has done to them since. Their functions and classes go by value, with the variables that they name.
"""

import dis
import pickle
import sys
import sysconfig
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import cached_property, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import xxhash

from hpcreader.core.log import size_text
from hpcreader.processes.reopening import reduce_specially

_registering = threading.Lock()


class OwnCode:
    """That is the script, `module`'s package, and every package of plain Python that is not installed."""

    def __init__(self, module: str, most_bytes: int) -> None:
        modules = sys.modules.copy()
        compiled = {_top(name) for name, each in modules.items() if _place(each).endswith(tuple(EXTENSION_SUFFIXES))}
        loose = {name for name, each in modules.items() if "." not in name and _is_loose(name, each)}
        others = {"hpcreader", "cloudpickle", "", *sys.stdlib_module_names, *sys.builtin_module_names}
        self.packages = ((loose - compiled) | {_top(module)}) - others | {"__main__"}
        self.most_bytes = most_bytes
        self.names: set[str] = set()  # that its functions mention, and so may look up in one of its modules

    def owns(self, module: str | None) -> bool:
        return _top(module or "") in self.packages or _top(module or "") not in sys.modules

    def pack(self, value: Any) -> list[Any]:
        with _registering, ExitStack() as registered:
            for name in self.packages & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            sink = self._dump(_Packer, value)
        return [b"".join(sink.frames), *sink.buffers]

    def digest(self, value: Any) -> int:
        """It changes with anything that the value, or the user's code in it, refers to. It holds in this process."""
        sink, digest = self._dump(_Digester, value), xxhash.xxh3_64()
        for piece in [*sink.frames, *sink.buffers]:
            digest.update(piece)
        return digest.intdigest()

    def _dump(self, kind: type["_Packer"], value: Any) -> "_Sink":
        while True:
            known, sink = len(self.names), _Sink(self.most_bytes)
            (pickler := kind(self, sink)).dump(value)
            if len(self.names) == known or not pickler.met_a_module:
                return sink


class _Sink:
    def __init__(self, most_bytes: int) -> None:
        self.frames: list[Any] = []
        self.buffers: list[memoryview] = []
        self._most, self._size = most_bytes, 0

    def write(self, frame: bytes) -> None:
        self.frames.append(frame)
        self._size += len(frame)
        self.check_room(0)

    def add(self, buffer: pickle.PickleBuffer) -> None:
        self.buffers.append(buffer.raw())
        self._size += len(self.buffers[-1])

    def check_room(self, size: int) -> None:
        if self._size + size > self._most:
            raise pickle.PicklingError(f"it refers to more than {size_text(self._most)} of data")


class _Packer(cloudpickle.Pickler):
    def __init__(self, own: OwnCode, sink: _Sink) -> None:
        super().__init__(sink, 5, sink.add)
        self.own, self._sink, self.met_a_module = own, sink, False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if special := reduce_specially(value):
            return special
        if issubclass(kind, np.ndarray):
            self._sink.check_room(value.nbytes)
        elif issubclass(kind, ModuleType) and (self.own.owns(value.__name__) or _top(value.__name__) == "mpi4py"):
            self.met_a_module = True
            named = _among(vars(value), self.own.names) if self.own.owns(value.__name__) else {}
            return ModuleType, (value.__name__,), named
        elif kind is _CACHED and self.own.owns(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif kind is cached_property:  # whose lock cannot be pickled
            return cached_property, (value.func,), {"attrname": value.attrname}
        elif kind is FunctionType and self._owns_function(value):
            self.own.names |= _names_in(value.__code__)
        return self.reduce_other(value)

    def reduce_other(self, value: Any) -> Any:
        return super().reducer_override(value)

    def _owns_function(self, function: FunctionType) -> bool:
        return self.own.owns(function.__globals__.get("__name__"))


class _Digester(_Packer):
    """What it writes is never loaded, so code is known by its address. That is quick, and no import changes it."""

    def reduce_other(self, value: Any) -> Any:
        if type(value) is FunctionType:
            own = self._owns_function(value)
            if not own and "<locals>" not in value.__code__.co_qualname:
                return int, (id(value),)
            named = _among(value.__globals__, _globals_in(value.__code__)) if own else None
            state = named, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
            return int, (id(value.__code__),), state
        if issubclass(type(value), type) and self.own.owns(value.__module__):
            parts = {name: part for name, part in vars(value).items() if _is_state(name, part)}
            return int, (id(value),), (value.__bases__, parts)
        return super().reduce_other(value)


def _is_state(name: str, part: Any) -> bool:
    """Python and libraries keep caches in a class under such names."""
    return type(part) is FunctionType or not (name.startswith("__") or name == "_abc_impl")


def _among(variables: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: variables[name] for name in sorted(names) if name in variables and not name.startswith("__")}


@lru_cache(4096)
def _names_in(code: CodeType) -> frozenset[str]:
    """With its strings, for `getattr`."""
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union((each for each in code.co_consts if isinstance(each, str)), *inner)


@lru_cache(4096)
def _globals_in(code: CodeType) -> frozenset[str]:
    inner = (_globals_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(each.argval for each in dis.get_instructions(code) if "_GLOBAL" in each.opname).union(*inner)


_CACHED = type(_names_in)


def _cached(function: Callable, parameters: dict[str, Any]) -> Callable:
    return lru_cache(**parameters)(function)


def _top(module: str) -> str:
    return module.partition(".")[0]


def _place(module: Any) -> str:
    """No lazy module is woken by it."""
    variables = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    return str(variables.get("__file__") or "")


def _is_loose(name: str, module: Any) -> bool:
    if type(module) is not ModuleType or module.__name__ != name:
        return False
    place = next(iter(vars(module).get("__path__", ())), "") or _place(module)
    return not (place and _holds_installed(Path(place).parent))


@lru_cache(256)
def _holds_installed(folder: Path) -> bool:
    """Whatever it is called, as after `pip install --target`."""
    if folder.name in ("site-packages", "dist-packages") or folder.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    return folder.is_file() or any(folder.glob("*.dist-info"))
