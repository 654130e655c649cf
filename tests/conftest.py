import gc
import inspect
import logging
import os
from pathlib import Path

import launching
import pytest
from hypothesis import settings

from hpcreader.core.log import log

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
os.environ.update(launching.OPEN_MPI_SETTINGS)  # for tests that start MPI in this process
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{launching.TESTS}/quick_start", os.getenv("PYTHONPATH")]))


def pytest_configure(config):
    config.addinivalue_line("markers", "mpi: uses tests/launching.py, itself or through a helper or a fixture")


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """Collections are far quicker if they pass over all that was imported."""
    gc.freeze()
    gc.enable()


def pytest_itemcollected(item):
    fixtures = [found.func for definitions in item._fixtureinfo.name2fixturedefs.values() for found in definitions]
    if any(_launches(function, set()) for function in [item.function, *fixtures]):
        item.add_marker("mpi")


def _launches(value, seen):
    if value is launching or value is launching.mpiexec:
        return True
    function = inspect.unwrap(value) if inspect.isfunction(value) else None
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    ours = Path(function.__code__.co_filename).is_relative_to(launching.TESTS)
    return ours and any(_launches(function.__globals__.get(name), seen) for name in _names(function.__code__))


def _names(code):
    return [*code.co_names, *(name for inner in filter(inspect.iscode, code.co_consts) for name in _names(inner))]


@pytest.fixture(scope="session")
def outside():
    """The folder of files that other projects published."""
    folder = os.environ.get("HPCREADER_OUTSIDE_DATA")
    if not folder:
        pytest.skip("HPCREADER_OUTSIDE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def logged():
    """The messages of this process."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)
