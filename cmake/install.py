"""The work of `cmake --install`: an environment with hpcreader, this Python's own packages, and the site's MPI."""

import argparse
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).parent.parent
USES_LIBRARY = """
import ctypes, sys, mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI

def start(path):
    return ctypes.cast(getattr(ctypes.CDLL(path), "MPI_Init", None), ctypes.c_void_p).value

sys.exit(start(MPI.__file__) not in map(start, sys.argv[1].split(":")))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name in ("--extras", "--pip-flags", "--mpicc", "--libraries"):
        parser.add_argument(name, required=True)
    args = parser.parse_args()
    if os.environ.get("DESTDIR"):
        sys.exit("a Python environment cannot be moved, so DESTDIR cannot be used: install into the final prefix")
    if Path(sys.prefix).resolve() == args.folder.resolve():
        sys.exit("this Python is the one that would be replaced: unload the hpcreader module, and configure afresh")
    os.environ.pop("MPI4PY_LIBMPI", None)  # what is checked is what users get
    libraries = loadable(args.libraries)
    python = make_environment(args.folder.absolute(), libraries)
    pip = [python, "-m", "pip", "install", *shlex.split(args.pip_flags)]

    with tempfile.TemporaryDirectory() as copy:  # pip builds in the folder that it is given
        shutil.copytree(SOURCE / "hpcreader", Path(copy, "hpcreader"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(SOURCE / name, copy)
        extras = args.extras.strip(",")
        run(*pip, f"{copy}[{extras}]" if extras else copy)

    check = [python, "-P", "-c", USES_LIBRARY, libraries]
    if not libraries or subprocess.run(check, capture_output=True).returncode:
        print(f"Building mpi4py with {args.mpicc}", flush=True)
        os.environ |= {"MPICC": args.mpicc, "MPI4PY_BUILD_MPICC": args.mpicc}
        run(*pip, "--ignore-installed", "--no-cache-dir", "--no-binary=mpi4py", "mpi4py>=4.1")
        if libraries and subprocess.run(check).returncode:
            sys.exit(f"mpi4py does not use {libraries}: is another MPI library on LD_LIBRARY_PATH?")


def loadable(linked: str) -> str:
    """What the linker is given may be a script or an archive, with the shared library beside it."""
    found = []
    for library in map(Path, filter(None, linked.split(":"))):
        for path in sorted(library.parent.glob(f"{library.stem}.so*")):
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    found.append(str(path))
                    break
    return ":".join(found)


def make_environment(folder: Path, libraries: str) -> Path:
    venv.create(folder, clear=True, symlinks=True, with_pip=not find_spec("pip"))
    # --system-site-packages would miss the packages of a Python that is itself in a virtual environment.
    lines = [f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()]
    if libraries:  # otherwise an MPI wheel among those packages would win
        lines.append(f"import os; os.environ.setdefault('MPI4PY_LIBMPI', {libraries!r})")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "hpcreader_site.pth").write_text("\n".join(lines) + "\n")
    return folder / "bin" / "python"


def run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


if __name__ == "__main__":
    main()
