"""A list or a config names a file by its bytes, whatever the locale."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import yaml
from PIL import Image

FILES = {
    "listé.txt": "SINGLE-SAMPLE\n2\ndonnées\nétiquettes.txt\nété/猫.png\nhiver/ü.png\n",
    "étiquettes.txt": "{root}/données/hiver/ü.png 0\nété/猫.png 1\n",
    "tables.txt": "tablé.h5\n",
    "found.yaml": """
mini_batch_size: 1
run_record: found.json
reader:
  - {name: image, data_filedir: données, data_file_pattern: "ét*/*.png"}
  - {name: numpy, role: rows, data_filename: tablé.npz, sample: row, fields: [é]}
""",
    "rooted.txt": "/été/猫.png 1\n/hiver/ü.png 0\n",
    "réglage.yaml": """
mini_batch_size: 2
run_record: journée.json
data_store: {spill_dir: données}
reader:
  - {name: image, sample_list: listé.txt, transforms: [subtract_mean: {mean_file: moyenné.npy}]}
  - {name: image, role: rooted, data_filename: rooted.txt, data_filedir: données}
  - {name: hdf5, role: rows, sample_list: tables.txt, sample: row, fields: [grüppe/é, virtuél]}
""",
    "net.prototxt": 'layer { type: "ImageData" image_data_param { source: "rooted.txt" root_folder: "données" } }',
    "old.prototext": 'data_reader { reader { name: "imagenet" data_filedir: "../là" index_list: "listé.txt" } }',
}
SCRIPT = r"""
import os, sys
import hpcreader
from hpcreader.cli import main

for words in sys.argv[1:]:
    sys.argv[1:] = words.split()
    assert main() == 0, words
reader = {"name": "image", "data_filename": "rooted.txt", "data_filedir": os.fsdecode(b"donn\xc3\xa9es")}
print(*hpcreader.replay({"mini_batch_size": 2, "reader": [reader]}, epoch=0, step=0).names)
"""
FOUND = ["b6cd7d6d1e01ae48f80a6fdd641f28d8", "7c15cce812ded9d2100f45ab28cf9db7"]  # as 0.1.0 stored them
COMMANDS = [
    "run réglage.yaml",
    "check réglage.yaml --deep",
    "order journée.json --epoch 0 --name été/猫.png",
    "order réglage.yaml --epoch 0 --role rows --set reader.rows.label_prefix='é'",
    "run found.yaml",
    "replay found.json --epoch 0 --step 0 --out found.npz",
    "convert réglage.yaml",
    "check net.prototxt --deep",
    "check old.prototext --deep --set mini_batch_size=1",
    "list make données --out made.txt --labels made_labels.txt --force",
    "list make tablé.h5 --groups grü* --out groups.txt --force",
    "list make tablé.h5 --sample row --out données/rows.txt --force",
    "list write listé.txt --out written.txt --force",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("locales") / "là"
    for name in "été/猫.png", "hiver/ü.png":
        (root / "données" / name).parent.mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(root / "données" / name)
    np.save(root / "moyenné.npy", np.zeros((3, 4, 4), np.float32))
    np.savez(root / "tablé.npz", é=np.arange(4))
    with h5py.File(root / "tablé.h5", "w") as file:
        file["grüppe/é"] = np.arange(4)
        layout = h5py.VirtualLayout((4,), np.int64)
        layout[:] = h5py.VirtualSource("sourcé.h5", "x", (4,))
        file.create_virtual_dataset("virtuél", layout)
    with h5py.File(root / "sourcé.h5", "w") as file:
        file["x"] = np.arange(4)
    for name, text in FILES.items():
        (root / name).write_text(text.replace("{root}", str(root)))
    return root


def results(root, **variables):
    env = os.environ | {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"} | variables
    done = subprocess.run([sys.executable, "-c", SCRIPT, *COMMANDS], cwd=root, env=env, capture_output=True, timeout=90)
    assert done.returncode == 0, done.stderr.decode()
    printed = done.stdout.decode()
    return {
        "names": [line for line in printed.splitlines() if "\t" in line or line.endswith(".png")],
        "converted": yaml.safe_load(printed[printed.index("data_reader:") :].partition("\ntrain: ")[0]),
        "recorded": json.loads((root / "journée.json").read_text())["readers"],
        "written": [(root / f"{name}.txt").read_text() for name in ("made", "made_labels", "groups", "données/rows")],
    }


@pytest.fixture(scope="module")
def in_utf_8(root):
    found = results(root, PYTHONUTF8="1")
    assert found["written"][1] == "hiver/ü.png 0\nété/猫.png 1\n"
    assert found["converted"]["data_reader"]["reader"][0]["sample_list"] == str(root / "listé.txt")
    return found


def test_in_ascii(root, in_utf_8):
    assert results(root, LC_ALL="C") == in_utf_8


def test_in_latin_1(root, in_utf_8, tmp_path):
    make = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", tmp_path / "latin1"]
    if not shutil.which("localedef") or subprocess.run(make, capture_output=True).returncode:
        pytest.skip("localedef cannot make a Latin-1 locale")
    assert results(root, LC_ALL="latin1", LOCPATH=str(tmp_path)) == in_utf_8
    # Names that were found, and not listed, keep the locale's spelling, since stored states hold their fingerprint.
    assert [reader["fingerprint"] for reader in json.loads((root / "found.json").read_text())["readers"]] == FOUND
