"""Random configs give the batches that the manual says, in a job, on resuming, and in every command.

HPCREADER_SEEDS=0:3000 runs those seeds in place of the usual few.
"""

import json
import os
from contextlib import suppress

import numpy as np
import pytest
from launching import on_ranks
from order.kinds import command
from samples import running
from samples.random_jobs import Job, Unjudged

import hpcreader

SEEDS = range(*map(int, os.environ.get("HPCREADER_SEEDS", "0:8").split(":")))
ONCE_WRONG = [41, 327, 463, 1227]
IN_ONE_LAUNCH = 100


def jobs_of(seeds, folder, most_ranks):
    for seed in seeds:
        with suppress(Unjudged):
            yield Job(seed, folder / str(seed), most_ranks)


def assert_batch(job, role, epoch, found, expected, tile=None):
    assert [(i, *facts) for i, _, *facts in found] == [(i, job.names[i], job.part_of(i), ok) for i, _, ok in expected]
    for (_, arrays, *_), (sample, key, _) in zip(found, expected, strict=True):
        wanted = job.sample(role, epoch, sample, key, tile)
        assert arrays.keys() == wanted.keys()
        for name, array in wanted.items():
            assert (name, arrays[name].dtype, arrays[name].shape) == (name, array.dtype, array.shape)
            assert np.allclose(arrays[name], array, rtol=1e-6, atol=1e-4), (role, epoch, sample, name)


def assert_run(job, results):
    for rank, result in enumerate(results[: job.ranks]):
        assert isinstance(result, str) == (job.steps is None), result
        if job.steps is None:
            continue
        assert result["classes"] == ({"label": job.classes} if job.classes else {})
        assert result["state"] == results[0]["state"]
        assert result["seen"].keys() == job.steps.keys()
        replica, tile = divmod(rank, job.tiles)
        whole = [(i, i + visit * len(job.names), True) for i, visit in job.order("train", 0) if i not in job.holes]
        assert_batch(job, "train", 0, result["alone"], whole, tile)
        np.testing.assert_equal(result["raw"], [job.raw(whole[0][0])])
        passes = [(role, e, result["seen"][role][e], each[e]) for role, each in job.steps.items() for e in (0, 1)]
        passes += [("train", 1, result["resumed"], job.steps["train"][1][job.resume :])] if job.resume else []
        for role, epoch, batches, steps in passes:
            for batch, step in zip(batches, steps, strict=True):
                assert_batch(job, role, epoch, batch, step[replica], tile)


def assert_commands(job, record, folder):
    config, ranks = folder / "config.yaml", ["--ranks", job.ranks]
    config.write_text(json.dumps(job.config))
    checked = command("check", config, *ranks, *["--deep"] * (job.seed % 2))
    assert checked.status == (job.steps is None), checked
    if job.steps is None:
        return
    (folder / "run.json").write_text(json.dumps(record))
    for role, (_, steps) in job.steps.items():
        ordered = command("order", folder / "run.json", "--role", role, "--epoch", 1)
        expected = [
            [1, number, replica * job.tiles, i, job.names[i], job.raw(i)["label"] if job.classes else None]
            for number, step in enumerate(steps)
            for replica, share in enumerate(step)
            for i, _, _ in share
        ]
        width = 6 if job.classes else 5
        rows = [line.split("\t")[:width] for line in ordered.out.splitlines()[1:]]
        assert rows == [list(map(str, row[:width])) for row in expected], ordered.err
        for source, rank in ((record, job.seed % job.ranks), (job.config, None))[: 2 * bool(steps)]:
            step = job.seed % len(steps)
            batch = hpcreader.replay(source, role=role, epoch=1, step=step, ranks=job.ranks, rank=rank)
            shares = steps[step] if rank is None else [steps[step][rank // job.tiles]]
            tile = None if rank is None else rank % job.tiles
            assert_batch(job, role, 1, running.described(batch), [each for share in shares for each in share], tile)
    if job.parts[0].channels and not set(job.roles["train"]) <= job.holes:
        assert_statistics(job, config, folder / "found.npz")


def assert_statistics(job, config, out):
    """Each row that the role's samples need counts once."""
    done = command("stats", config, "--out", out)
    assert done.status == 0, done.err
    (field, _, stored, kept), rows = job.parts[0].channels, {}
    for sample in set(job.roles["train"]) - job.excluded:
        part, first = job.parts[k := job.part_of(sample)], job.firsts[k]
        for record in part.records(sample - first) - part.damaged:
            if not isinstance(record, tuple):
                rows[k, record] = part.row(record) if part.row else job.raw(sample)[field]
    cells = np.hstack([row.reshape(len(kept), -1) / (255 if row.dtype == "u1" else 1) for row in rows.values()])
    with np.load(out) as found:
        for name, expected in ("mean", cells.mean(1, float)), ("std", cells.std(1, float)):
            numbers = found[f"{field}/{name}"]
            np.testing.assert_allclose(numbers[kept] if len(numbers) == stored else numbers, expected, 1e-5)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *ONCE_WRONG}))
def test_in_one_process(seed, tmp_path):
    for job in jobs_of([seed], tmp_path, 1):
        result = running.run(job.config, job.limits, job.resume)
        assert_run(job, [result])
        assert_commands(job, job.steps and result["record"], tmp_path)


@pytest.mark.parametrize("first", SEEDS[::IN_ONE_LAUNCH])
def test_on_several_nodes(first, tmp_path):
    jobs = list(jobs_of(range(first + 10**6, min(first + IN_ONE_LAUNCH, SEEDS.stop) + 10**6), tmp_path, 4))
    work = [(job.ranks, job.config, job.limits, job.resume) for job in jobs]
    outcome = on_ranks(running.run_all, work, ranks=4, nodes=2, timeout=500)
    for job, results in zip(jobs, zip(*outcome.results, strict=True), strict=True):
        try:
            assert_run(job, results)
            if job.tiles > 1 or job.seed % 4 == 0:
                assert_commands(job, job.steps and results[0]["record"], tmp_path / str(job.seed))
        except Exception as error:
            error.add_note(f"seed {job.seed}: {job.config}")
            raise
