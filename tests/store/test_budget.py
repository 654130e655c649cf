"""Limits on memory, CPUs and disk."""

import os
import subprocess

import made
import pytest
from launching import UNSHARE, on_ranks

import hpcreader
from hpcreader.comm import Cluster, resources
from hpcreader.config.model import DataStore
from hpcreader.store.budget import MemoryBudget

MIB = 2**20


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def make(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "cgroup" / "membership")
    return make


USED = f"anon {20 * MIB}\nfile {60 * MIB}\nshmem {10 * MIB}"
V1_USED = f"rss 5\ntotal_cache {60 * MIB}\ntotal_rss {20 * MIB}\ntotal_shmem {10 * MIB}"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 100 * MIB, "job/memory.stat": USED}),
        ("0::/job", {"job/memory.max": 200 * MIB, "job/memory.high": 100 * MIB, "job/memory.stat": USED}),
        ("0::/the/hosts/path", {"memory.max": 100 * MIB, "memory.stat": USED}),  # in a container
        (
            "5:cpu,cpuacct:/\n4:memory:/slurm/job",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job/memory.limit_in_bytes": 100 * MIB,
                "memory/slurm/job/memory.stat": V1_USED,
            },
        ),
    ],
)
def test_free_memory_is_what_the_tightest_cgroup_has_left(membership, files, cgroups):
    cgroups(membership, files)
    assert resources.free_memory() == 70 * MIB


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job", {"job/cpu.max": "300000 100000", "cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": 150000, "cpu,cpuacct/cpu.cfs_period_us": 50000}),
    ],
)
def test_threads_follow_a_cpu_quota(membership, files, cgroups, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)))
    assert resources.cpu_share(Cluster()) == 12
    cgroups(membership, files)
    assert resources.cpu_share(Cluster()) == 3


def epoch(config):
    with hpcreader.open(config) as data:
        return [made.samples_of(batch) for batch in data["train"]], data["train"].stats()["store"]


@pytest.mark.parametrize("max_mem", [None, "1GiB"])
def test_the_store_keeps_within_a_cgroup(max_mem, cgroups, tmp_path, logged):
    config = made.config(made.hdf5_rows(tmp_path, width=1000), data_store={"max_mem": max_mem})
    expected, _ = epoch(config)
    cgroups("0::/", {"memory.max": 400_000})
    steps, store = epoch(config)
    assert steps == expected
    assert 190_000 < store["memory"] <= 200_000
    assert any("will be read again" in line and "To fit, it needs" in line for line in logged)
    assert any("max_mem is 1.0 GiB, but the job has only" in line for line in logged) == bool(max_mem)


def test_the_readers_of_one_job_share_one_half(monkeypatch):
    first, second, settings = Cluster(), Cluster(), DataStore()
    monkeypatch.setattr(resources, "free_memory", lambda: 100 * MIB)
    alone = MemoryBudget(second, settings).memory
    store = first.node_file(20 * MIB, reserve=True)
    monkeypatch.setattr(resources, "free_memory", lambda: 100 * MIB - store.size)
    assert MemoryBudget(second, settings).memory == pytest.approx(alone - 20 * MIB, abs=MIB)
    first.close()
    assert MemoryBudget(second, settings).memory == pytest.approx(alone - 10 * MIB, abs=MIB)


def on_a_small_disk(configs, spill):
    """The disk has room when the job plans, and then another job fills it."""
    from hpcreader.store import budget

    def spill_place(written, usual=budget._spill_place):
        place = usual(written)
        with open(spill / "another job", "wb") as file:
            file.write(bytes(MIB - 2**15))
        return place

    small = [epoch(config) for config in configs]
    budget._spill_place, filled = spill_place, []
    for config in configs:
        filled.append(epoch(config))
        (spill / "another job").unlink()
    return small, filled, os.listdir(spill), os.statvfs(spill).f_bfree * os.statvfs(spill).f_frsize


def test_a_small_or_full_spill_disk_changes_no_batch(tmp_path):
    (spill := tmp_path / "spill").mkdir()
    mounted = [*UNSHARE, "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', spill]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs `unshare` and the right to make namespaces")
    readers = made.hdf5_rows(tmp_path, width=4000), made.images(tmp_path, 60, (100, 100))
    store = {"max_mem": 100_000, "spill_dir": str(spill), "hold": "decoded"}
    configs = [made.config(reader, data_store=store) for reader in readers]
    outcome = on_ranks(on_a_small_disk, configs, spill, ranks=None, launcher=mounted)
    [(small, filled, left, free)] = outcome.results
    for reader, (steps, usage), (steps_when_full, usage_when_full) in zip(readers, small, filled, strict=True):
        assert steps == steps_when_full == epoch(made.config(reader))[0]
        assert MIB / 2 < usage["spill"] < MIB
        assert usage_when_full["not_held"] > usage["not_held"] > 0
    assert outcome.err.count("No space left on device") == 2
    assert (left, free) == ([], MIB)
