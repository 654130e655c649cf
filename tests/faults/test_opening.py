"""A fault in `open` is raised on every rank and printed once, and the script can go on."""

import errno
import os
import re
import resource
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import h5py
import made
import pytest
import yaml
from launching import launch, on_ranks

import hpcreader
from hpcreader.comm import cluster, node_file

ALL = list(range(103))


def attempt(config):
    """An epoch's ids from all ranks, with the data checked; or the error."""
    try:
        with hpcreader.open(config) as data:
            ids = []
            for batch in data["train"]:
                assert batch["data"].tolist() == [made.row(sample).tolist() for sample in batch.ids.tolist()]
                ids += batch.ids.tolist()
            return sorted(sample for share in data.cluster.gather(ids) for sample in share)
    except hpcreader.ReaderError as error:
        return f"{type(error).__name__}: {error}"


def failing(number):
    return mock.Mock(side_effect=OSError(number, os.strerror(number)))


@contextmanager
def descriptors_left(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def attempts(configs, named):
    from mpi4py import MPI

    def on_last_rank(patch):
        return patch if MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1 else nullcontext()

    def reserve(file, offset, size, usual=node_file.NodeFile.reserve):
        return (failing(errno.ENOSPC) if size > 2**16 else usual)(file, offset, size)

    def reach_by_name(address):
        return node_file.reach(address) if address.named else None

    def mkstemp(prefix, dir, usual=tempfile.mkstemp):
        return usual(prefix=prefix, dir=named)

    results = {name: attempt(config) for name, config in configs.items() if name not in ("wide", "many files")}
    good = configs["good"]
    with on_last_rank(mock.patch("os.preadv", failing(errno.EIO))):
        results["I/O error"] = attempt(good | {"reader": [good["reader"][0] | {"max_bad_samples": 1000}]})
    with mock.patch.object(node_file.NodeFile, "reserve", reserve):
        results["no memory"] = attempt(configs["wide"])
    results["other seed"] = attempt(good | {"seed": MPI.COMM_WORLD.rank})
    with descriptors_left(24):
        results["few descriptors"] = attempt(configs["many files"])
    with mock.patch("tempfile.mkstemp", side_effect=mkstemp) as by_name:
        with on_last_rank(mock.patch.object(cluster, "reach", reach_by_name)):
            results["no /proc"] = attempt(good), by_name.called
        with on_last_rank(mock.patch.object(cluster, "reach", return_value=None)):
            results["nothing shared"] = attempt(good)
    del os.memfd_create
    results["no memfd"] = attempt(good)
    return results


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    def rows(harm=lambda path: None, **settings):
        folder = tmp_path_factory.mktemp("rows")
        reader = made.hdf5_rows(folder, **settings)
        harm(folder / "part1.h5")
        return made.config(reader)

    def without_labels(path):
        with h5py.File(path, "r+") as file:
            del file["label"]

    folder = tmp_path_factory.mktemp("images")
    images = made.images(folder)
    (folder / "labels.txt").write_text("0.png 1\n")
    good = rows(counts=(40, 62, 1))
    return {
        "good": good,
        "wide": rows(width=1000),
        "many files": rows(counts=(1,) * 103) | {"data_store": {"max_mem": 0}},
        "missing": rows(Path.unlink),
        "truncated": rows(lambda path: os.truncate(path, 1000)),
        "a folder": rows(lambda path: (path.unlink(), path.mkdir())),
        "no field": rows(without_labels),
        "bad key": good | {"sede": 1},
        "no list": made.config(good["reader"][0] | {"sample_list": str(folder / "absent.txt")}),
        "no label": made.config(images),
        "no spill_dir": good | {"data_store": {"spill_dir": str(folder / "absent")}},
    }


@pytest.fixture(scope="module")
def job(configs, tmp_path_factory):
    """Ranks 0 and 2 share a node."""
    named = tmp_path_factory.mktemp("shm")
    return on_ranks(attempts, configs, named, ranks=3, nodes=2), named


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", r"DataError: \S+rows.txt:2: \S+part1.h5: No such file or directory \(rank 1\)"),
        ("truncated", r"DataError: \S+rows.txt:2: \S+part1.h5: .*truncated.* \(rank 1\)"),
        ("a folder", r"DataError: \S+rows.txt:2: \S+part1.h5: Is a directory \(rank 1\)"),
        ("no field", r'DataError: \S+rows.txt:2: \S+part1.h5: unknown dataset "label".*'),
        ("I/O error", r"DataError: \S+rows.txt:2: \S+part1.h5, samples .*: Input/output error \(rank 2\)"),
        ("bad key", r'ConfigError: .*"sede".*"seed".*'),
        ("no list", r"ListError: .*absent.txt.*"),
        ("no label", r'ListError: \S+images.txt:5: "1.png" has no label .*'),
        ("no spill_dir", r"ConfigError: spill_dir \S+absent: No such file.*"),
        ("no memory", r"ClusterError: shared memory ran out \(No space left on device\) .* KiB: lower max_mem"),
        ("other seed", r"ConfigError: the ranks disagree on seed.*"),
        ("nothing shared", r"ClusterError: the ranks of a node cannot reach each other's memory.*"),
    ],
)
def test_every_rank_gets_the_same_error(job, name, message):
    errors = [results[name] for results in job[0].results]
    assert errors == errors[:1] * 3
    assert re.fullmatch(message, errors[0], re.DOTALL), errors[0]


@pytest.mark.parametrize("name", ["good", "few descriptors", "no memfd"])
def test_a_poor_system_still_delivers(job, name):
    assert [results[name] for results in job[0].results] == [ALL] * 3


def test_ranks_that_cannot_see_each_others_descriptors_share_by_name_and_leave_no_file(job):
    outcome, named = job
    assert [results["no /proc"] for results in outcome.results] == [(ALL, True), (ALL, True), (ALL, False)]
    assert not os.listdir(named)


def with_ever_more_descriptors(config):
    results = [attempt(config)]  # MPI starts, and modules are imported
    for count in range(-1, 24):
        with descriptors_left(count):
            try:
                results.append(attempt(config))
            except OSError as error:
                results.append(str(error))
    return results


def test_each_lack_of_descriptors_is_named(configs):
    # In a new process, since the reader's share of the limit grows with whatever earlier tests left open.
    (results,) = on_ranks(with_ever_more_descriptors, configs["many files"], ranks=1).results
    assert results[-1] == ALL
    assert [result for result in results if result != ALL and "Too many open files" not in result] == []


def opens(config):
    hpcreader.open(config)


def test_an_uncaught_fault_is_printed_once(configs):
    outcome = on_ranks(opens, configs["no label"], ranks=2, check=False)
    assert outcome.status != 0
    assert outcome.err.count('"1.png" has no label') == 1
    assert "Traceback" not in outcome.err


def test_the_command_prints_a_fault_once(configs, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"data_reader": configs["bad key"]}, sort_keys=False))
    outcome = launch([sys.executable, "-m", "hpcreader", "run", tmp_path / "job.yaml"], ranks=2)
    assert outcome.status == 1
    assert len(re.findall(r'job.yaml:\d+: .*"sede"', outcome.err)) == 1
    assert "Traceback" not in outcome.err
