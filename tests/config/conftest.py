import textwrap
from pathlib import Path

import pytest

from hpcreader.config import load_config
from hpcreader.core.errors import ConfigError


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files under the working directory, which is a fresh one."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(textwrap.dedent(text).removeprefix("\n").encode())
        return name

    return write


@pytest.fixture(scope="session")
def faults_of():
    def faults_of(*args, **options):
        with pytest.raises(ConfigError) as caught:
            load_config(*args, **options)
        return str(caught.value).splitlines()

    return faults_of


@pytest.fixture(scope="session")
def meaning():
    """A config without the places where it was written."""

    def strip(value):
        if isinstance(value, dict):
            return {key: strip(item) for key, item in value.items() if key not in ("where", "folder")}
        return [strip(item) for item in value] if isinstance(value, list) else value

    return lambda config: strip(config.model_dump(mode="json"))
