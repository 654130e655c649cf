import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside():
    """The folder of files that other projects published."""
    folder = os.environ.get("HPCREADER_OUTSIDE_DATA")
    if not folder:
        pytest.skip("HPCREADER_OUTSIDE_DATA is not set")
    return Path(folder).resolve()
