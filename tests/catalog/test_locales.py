"""Names that the locale cannot spell."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

FILES = {
    "images.txt": "猫.png 0\n",
    "tables.txt": "表.h5\n",
    "labelled.txt": "SINGLE-SAMPLE\n1\n.\n名.txt\ncat.png\n",
    "名.txt": "cat.png 0\n",
}
READERS = {
    "an image": ("name: image, data_filename: images.txt", "images.txt:1"),
    "a table": ("name: hdf5, sample: row, sample_list: tables.txt", "tables.txt:1"),
    "a label file": ("name: image, sample_list: labelled.txt", ".txt"),
    "a list": ("name: image, data_filename: 名.txt", "config.yaml:2"),
}


@pytest.mark.parametrize("case", READERS)
def test_the_message_has_the_remedy_and_the_remedy_works(tmp_path, case):
    reader, where = READERS[case]
    for name, text in (FILES | {"config.yaml": f"mini_batch_size: 1\nreader: [{{{reader}}}]"}).items():
        (tmp_path / name).write_text(text)
    for name in "猫.png", "cat.png":
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    with h5py.File(tmp_path / "表.h5", "w") as file:
        file["x"] = np.arange(4)

    def check(utf_8):
        env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": utf_8}
        command = [sys.executable, "-m", "hpcreader", "check", "config.yaml", "--deep"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=90)

    refused = check("0")
    assert refused.returncode == 1
    assert where in refused.stderr and "set PYTHONUTF8=1" in refused.stderr and "Traceback" not in refused.stderr
    assert check("1").returncode == 0
