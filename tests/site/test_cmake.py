"""The site install, with no download: it builds on the packages of the Python that runs the tests."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from launching import MPIEXEC, TESTS, launch, launcher_kind

import hpcreader

HEADERS = {"mpich": "-show", "openmpi": "--showme:compile"}


def run(*command, **options):
    outcome = launch(command, ranks=None, **options)
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome.out


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    kind = launcher_kind()
    mpicc = Path(MPIEXEC).with_name(Path(MPIEXEC).name.replace("mpiexec", "mpicc"))
    if not (shutil.which("cmake") and shutil.which("cc") and kind in HEADERS and mpicc != Path(MPIEXEC)):
        pytest.skip("it takes CMake, a C compiler and an mpicc")
    flags = launch([mpicc, HEADERS[kind]], ranks=None).out.split() if mpicc.exists() else []
    if not any(Path(flag[2:], "mpi.h").exists() for flag in flags if flag.startswith("-I")):
        pytest.skip("MPI's headers are not installed")
    pytest.importorskip("setuptools", "77")
    folder = tmp_path_factory.mktemp("site")
    build, prefix = folder / "build", folder / "the prefix"
    settings = {
        "CMAKE_INSTALL_PREFIX": prefix,
        "Python3_EXECUTABLE": sys.executable,
        "MPI_C_COMPILER": mpicc,
        "MPIEXEC_EXECUTABLE": MPIEXEC,
        "HPCREADER_PIP_FLAGS": "--no-index --no-build-isolation",
        "HPCREADER_TESTS": TESTS / "site" / "test_launching.py",
    }
    run("cmake", "-S", TESTS.parent, "-B", build, *(f"-D{name}={value}" for name, value in settings.items()))
    run("cmake", "--install", build)
    return build, prefix


def test_the_installed_copy_passes_ctest_on_the_sites_mpi(installed, monkeypatch):
    build, prefix = installed
    monkeypatch.delenv("MPI4PY_LIBMPI", raising=False)
    monkeypatch.delenv("HPCREADER_MPIEXEC", raising=False)
    output = run("ctest", "--test-dir", build, "--verbose", env={"UCX_TLS": "sm,self"})
    assert "0 tests failed out of 2" in output and re.search(r"\d passed", output)
    assert {"mpich": "MPICH", "openmpi": "Open MPI"}[launcher_kind()] in output
    assert not list(prefix.glob("libexec/hpcreader/lib/*/site-packages/torch"))


def test_the_modulefile_brings_the_installed_copy(installed, tmp_path):
    _, prefix = installed
    modulecmd = shutil.which("modulecmd") or pytest.skip("Environment Modules is not installed")
    (tmp_path / "hpcreader").symlink_to(next(prefix.glob("share/modulefiles/hpcreader/*")))
    script = f"""eval "$({modulecmd} bash load hpcreader)"; cd /
        python -c 'import hpcreader; print(hpcreader.__file__)'; command -v hpcreader
        ls "$HPCREADER_SHARE"/jobs/*.sbatch"""
    paths = run("bash", "-ec", script, env={"MODULEPATH": str(tmp_path)}).splitlines()
    assert len(paths) == 3 and all(Path(path).is_relative_to(prefix) for path in paths)
    assert os.path.exists(hpcreader.__file__)  # the chosen Python's own copy is left alone


def test_the_installed_python_does_not_replace_itself(installed):
    environment = installed[1] / "libexec/hpcreader"
    flags = [f"--{name}=" for name in ("extras", "pip-flags", "mpicc", "libraries")]
    outcome = launch([environment / "bin/python", TESTS.parent / "cmake/install.py", environment, *flags], ranks=None)
    assert "unload the hpcreader module" in outcome.err and (environment / "bin/hpcreader").exists()
