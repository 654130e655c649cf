"""`hpcreader order` on its own. tests/feed/test_resume_on_ranks.py compares it with jobs of several ranks."""

import os

import made
import pytest
from order import kinds
from order.kinds import command, saved

from hpcreader.cli import order


def pattern_job(folder, names):
    (folder / "data").mkdir()
    for name in names:
        (folder / "data" / name).touch()
    reader = {"name": "image", "data_filedir": str(folder / "data"), "data_file_pattern": "*", "shuffle": False}
    return saved(folder, made.config(reader))


def test_the_table(tmp_path):
    config = saved(tmp_path, made.config(made.images(tmp_path, 7) | {"shuffle": False}, batch=4))
    assert command("order", config, "--epoch", 2, "--step", 1, "--ranks", 2).out == (
        "epoch\tstep\trank\tid\tname\tlabel\n2\t1\t0\t4\t4.png\t4\n2\t1\t0\t5\t5.png\t0\n2\t1\t1\t6\t6.png\t1\n"
    )


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_way_of_asking_gives_the_same_rows(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(order, "ROWS_AT_ONCE", 3)
    words = ["order", saved(tmp_path, made.config(kind(tmp_path), batch=4)), "--epoch", 5, "--ranks", 3]
    rows = command(*words).rows
    assert sorted(row[3] for row in rows) == list(range(len(rows)))
    assert command(*words, "--step", 1, "--rank", 2).rows == [rows[7]]
    assert command(*words, "--name", rows[7][4]).rows == [rows[7]]
    file = rows[7][4].partition(":")[0]
    assert command(*words, "--name", file).rows == [row for row in rows if row[4].partition(":")[0] == file]


def test_any_name_is_one_cell_of_text(tmp_path):
    ordinary = ["a b.png", "a=1,b-2.png", "it's.png", "é.png", os.fsdecode(b"latin\xe9.png")]
    awkward = ['"a".png', 'a"b.png', "a\tb.png", "a\nb.png", "a\rb.png"]
    formulas = ["=1+1.png", "+1.png", "-2.png", "@SUM(1).png", "\t=1.png", '=HYPERLINK("x").png']
    config = pattern_job(tmp_path, names := sorted(ordinary + awkward + formulas))
    ran = command("order", config, "--epoch", 0)
    assert [row[4] for row in ran.rows] == [f"./{name}" if name in formulas else name for name in names]
    assert all(f"\t{name}\t" in ran.out for name in ordinary)
    for row in ran.rows:
        assert (tmp_path / "data" / row[4]).exists()
        assert command("order", config, "--epoch", 0, f"--name={row[4]}").rows == [row]


def test_a_config_may_come_through_a_pipe(tmp_path):
    config, (reading, writing) = pattern_job(tmp_path, ["a.png"]), os.pipe()
    os.write(writing, config.read_bytes())
    os.close(writing)
    assert command("order", f"/dev/fd/{reading}", "--epoch", 0).rows == [(0, 0, 0, 0, "a.png", "")]
    os.close(reading)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--name 99.png", 1, 'has no sample "99.png": its first is "0.png"'),
        ("--name 22.png --set absolute_sample_count=9 --set split_seed=null", 1, 'leaves it out of role "train"'),
        ("--name 22.png --set last_batch=drop", 0, "which is dropped"),
        ("--name 22.png --step 0 --set max_bad_samples=1", 0, "may have skipped"),
        ("--rank 1", 1, "say how many ranks"),
        ("--ranks 3 --set ranks_per_replica=2", 1, "does not divide"),
    ],
)
def test_an_empty_answer_says_why(tmp_path, words, status, said):
    config = saved(tmp_path, made.config(made.images(tmp_path) | {"shuffle": False}))
    ran = command("order", config, "--epoch", 0, *words.split())
    assert ran.status == status and said in ran.err and len(ran.out.splitlines()) == 1 - status
