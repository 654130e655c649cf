"""hpcreader check."""

import sys

import made
import yaml
from launching import launch
from PIL import Image

from hpcreader.cli import main


def write(folder, *readers, **top):
    (path := folder / "config.yaml").write_text(yaml.safe_dump({"data_reader": made.config(*readers, **top)}))
    return str(path)


def test_shapes_classes_and_the_memory_plan(tmp_path, capsys):
    pictures = made.images(tmp_path) | {"transforms": [{"center_crop": {"height": 8, "width": 9}}]}
    rows = made.hdf5_rows(tmp_path, counts=(1024,), width=254) | {"role": "test"}
    config = write(tmp_path, pictures, rows, data_store={"max_mem": "300KiB"})
    assert main(["check", config, "--ranks", "4", "--nodes", "2"]) == 0
    out = capsys.readouterr().out
    for expected in (
        "train: 23 samples",
        "3 steps of 8 on 4 ranks",
        "data: uint8 (3, 8, 9)",
        "5 classes of 4 to 5 samples",
        "data: float32 (254)",
        "would be read again every epoch, and 4 nodes would hold it all",
        "no faults",
    ):
        assert expected in out


def test_a_crop_that_no_image_can_give_is_a_fault(tmp_path, capsys):
    pictures = made.images(tmp_path, count=90) | {"transforms": [{"random_crop": {"height": 100, "width": 100}}]}
    assert main(["check", write(tmp_path, pictures)]) == 1
    said, faults = capsys.readouterr()
    assert "1 fault:" in faults and "fits" not in said
    assert '.png": ' in faults and "random_crop" in faults


def keep(sample, rng):
    return sample


def test_deep_runs_the_steps_after_a_call_on_every_sample(tmp_path, capsys):
    steps = [{"call": {"function": f"{__name__}:keep"}}, {"random_crop": {"height": 4, "width": 4}}]
    config = write(tmp_path, made.images(tmp_path, count=90) | {"transforms": steps})
    assert main(["check", config, "--deep"]) == 0
    Image.new("RGB", (9, 3)).save(next(tmp_path.rglob("41.png")))
    assert main(["check", config]) == 0
    assert main(["check", config, "--deep"]) == 1
    faults = capsys.readouterr().err
    assert "1 fault:" in faults and '41.png": ' in faults and "random_crop" in faults


def test_the_plan_knows_that_images_fall_back_to_encoded(tmp_path, capsys):
    assert main(["check", write(tmp_path, made.images(tmp_path), data_store={"max_mem": 1000})]) == 0
    assert "held encoded" in capsys.readouterr().out.partition("held decoded")[2]


def test_the_plan_counts_on_no_node_that_cannot_help(tmp_path, capsys):
    config = write(tmp_path, made.hdf5_rows(tmp_path))
    for store in "{max_mem: 0}", "{max_mem: 16, copies: node}":
        assert main(["check", config, "--set", f"data_store={store}"]) == 0
        assert "would be read again every epoch\n" in capsys.readouterr().out
    assert main(["check", config, "--ranks", "2", "--nodes", "4"]) == 1
    assert "nodes with no rank" in capsys.readouterr().err


def test_all_faults_come_at_once(tmp_path, capsys):
    pictures, rows = made.images(tmp_path), made.hdf5_rows(tmp_path) | {"role": "test"}
    (tmp_path / "labels.txt").write_text("".join(f"{sample}.png 1\n" for sample in range(22)))
    (tmp_path / "part0.h5").unlink()
    (tmp_path / "part2.h5").write_text("not HDF5")
    assert main(["check", write(tmp_path, pictures | {"transforms": ["rezise"]}, rows)]) == 1
    out, err = capsys.readouterr()
    assert not out
    for expected in ("4 faults", 'did you mean "resize"', 'images.txt:26: "22.png"', "rows.txt:1", "rows.txt:3"):
        assert expected in err


def test_deep_reads_every_sample_on_all_ranks(tmp_path):
    config = write(tmp_path, made.images(tmp_path, count=200))
    (tmp_path / "77.png").write_bytes(b"")
    (tmp_path / "153.png").unlink()
    outcome = launch([sys.executable, "-m", "hpcreader", "check", config, "--deep"], ranks=2)
    assert outcome.status == 1
    assert [outcome.err.count(text) for text in ("2 faults", "images.txt:81", "images.txt:157")] == [1, 1, 1]
    assert "Traceback" not in outcome.err


def test_damage_within_max_bad_samples_is_no_fault(tmp_path, capsys):
    config = write(tmp_path, made.images(tmp_path) | {"max_bad_samples": 1})
    (tmp_path / "7.png").write_bytes(b"")
    assert main(["check", config, "--deep"]) == 0
    assert "would skip" in capsys.readouterr().out
