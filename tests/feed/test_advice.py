"""When the reader is the bottleneck it says so, once, and `stats()` shows where the time goes."""

import os
import time

import made
import pytest

import hpcreader
from hpcreader.feed import advice
from hpcreader.formats.hdf5.source import Hdf5Source


def slowly(sample, rng):
    time.sleep(0.002)
    return sample


def run(config, epochs, logged, step_takes=0):
    with hpcreader.open(config) as data:
        for _ in range(epochs):
            for _ in data["train"]:
                time.sleep(step_takes)
        return [line for line in logged if "bottleneck" in line], data["train"].stats()


@pytest.fixture(autouse=True)
def quick_to_judge(monkeypatch):
    monkeypatch.setattr(advice, "JUDGE_AFTER", 0.5)


@pytest.fixture
def slow_transform(tmp_path):
    return made.config(made.hdf5_rows(tmp_path) | {"transforms": [{"call": {"function": slowly}}]})


def test_a_rank_bound_to_one_cpu_is_told_to_get_more(slow_transform, logged, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    [notice], stats = run(slow_transform, 5, logged)
    assert all(words in notice for words in ('stage is "transform"', "1 of the node's 64 CPUs", "--bind-to none"))
    assert (stats["batches"], stats["samples"]) == (5 * 13, 5 * 103)
    assert stats["seconds"]["transform"] >= 5 * 103 * 0.002
    assert stats["seconds"]["wait"] > stats["seconds"]["transform"] / 4


def test_a_rank_with_cpus_to_spare_is_told_to_use_them(slow_transform, logged, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    [notice], _ = run(slow_transform | {"threads": 1}, 5, logged)
    assert 'raise "threads"' in notice


def test_slow_files_call_for_memory(tmp_path, logged, monkeypatch):
    usual = Hdf5Source.read
    monkeypatch.setattr(Hdf5Source, "read", lambda *arguments: (time.sleep(0.05), usual(*arguments)))
    [notice], stats = run(made.config(made.hdf5_rows(tmp_path), data_store={"max_mem": 0}), 6, logged)
    assert 'stage is "read"' in notice
    assert "raise max_mem" in notice
    assert stats["read_again"] >= 6 * 103


def test_nothing_is_said_when_the_model_sets_the_pace(tmp_path, logged):
    notices, stats = run(made.config(made.hdf5_rows(tmp_path)), 3, logged, step_takes=0.04)
    assert (notices, stats["batches"]) == ([], 39)
