"""A file's stamp changes with the file, and with nothing else."""

import os
import shutil

import numpy as np
import pytest

from hpcreader.core.errors import DataError
from hpcreader.core.stamps import FirstStamps


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a").write_text("old")
    os.utime(tmp_path / "a", (0, 0))
    return str(tmp_path / "a")


def replace_by_a_copy(path):
    os.replace(shutil.copy2(path, f"{path}.new"), path)


@pytest.mark.parametrize(
    ("change", "word"), [(os.utime, "changed"), (replace_by_a_copy, "changed"), (os.remove, "removed")]
)
def test_a_rank_notices_what_changed_since_another_looked(path, change, word):
    first, second, shared = FirstStamps(2), FirstStamps(2), np.zeros(2, np.int64)
    first.check_listed(1, path)
    first.check_linked(path)
    for stamps in (first, second):
        stamps.share_listed(shared)
    second.adopt_linked(first.linked)
    change(path)
    with pytest.raises(DataError, match=f"the file was {word}"):
        second.check_listed(1, path)
    with pytest.raises(DataError, match=f"{path} was {word}"):
        second.check_linked(path)

    late = FirstStamps(2)
    late.check_linked(path)
    with pytest.raises(DataError, match=f"{path} was changed"):
        late.adopt_linked(first.linked)


def test_new_permissions_and_links_are_no_change(path):
    stamps = FirstStamps(1)
    stamp = stamps.check_linked(path)
    os.chmod(path, 0o400)
    os.link(path, f"{path}.link")
    assert stamps.check_linked(path) == stamp
