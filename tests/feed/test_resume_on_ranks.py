"""Resume, `order`, `replay` and digests against real jobs.

One launch, of four ranks on two nodes, runs them all: its sub-communicators are the smaller jobs.
"""

import io
import json
import re
from contextlib import redirect_stdout
from itertools import islice

import made
import pytest
from launching import on_ranks
from order import kinds
from order.kinds import command, saved

import hpcreader
from hpcreader.cli import main
from hpcreader.comm.waiting import wait_until
from hpcreader.order import Order

#: The ranks of the launch that resume, their batch size and their exchange. Even and odd ranks are on different nodes.
RESUMERS = [([3], 4, "auto"), ([0, 2], 5, "auto"), ([0, 1], 7, "allgather"), ([0, 1, 2, 3], 4, "direct")]
EPOCH = 2
JOBS = {
    "short": ([0, 1, 2], {}),
    "drop": ([0, 1], {"last_batch": "drop"}),
    "pad": ([0, 1, 2, 3], {"last_batch": "pad", "mini_batch_size": 10}),
    "holes": ([0, 1, 2], {}),
    "padded holes": ([0, 1, 2], {"last_batch": "pad"}),
    "empty shares": ([0, 1, 2, 3], {"mini_batch_size": 7}),
    "per rank": ([1, 2, 3], {"batch_size_per_rank": 2}),
    "replicas": ([0, 1, 2, 3], {"ranks_per_replica": 2}),
    "more ranks than samples": ([0, 1, 2, 3], {"absolute_sample_count": 3, "last_batch": "pad"}),
}
DISAGREEMENTS = {
    "seed": lambda config: (config | {"seed": 9}, None),
    "mini_batch_size": lambda config: (config, ["mini_batch_size=4"]),
    "sample_list": lambda config: (config, {"sample_list": "other.txt"}),
    "transforms.1.args.p": lambda config: (config, ["reader.0.transforms.1.horizontal_flip.p=1"]),
}


def job(members, config, overrides, work):
    """Each member's result, on every rank of the launch."""
    from mpi4py import MPI

    world, result = MPI.COMM_WORLD, None
    comm = world.Split(world.rank in members, world.rank)
    if world.rank in members:
        with hpcreader.open(config, comm=comm, overrides=overrides) as data:
            result = work(data["train"])
    comm.Free()
    wait_until(world.Ibarrier().Test)  # a blocking call would take a core from the ranks at work
    return [found for rank, found in enumerate(world.allgather(result)) if rank in members]


def run_on(train):
    states, steps = [train.state_dict()], []
    for _ in train.epochs(2):
        for batch in train:
            steps.append(made.samples_of(batch))
            states.append(json.loads(json.dumps(train.state_dict())))
    return states, steps, train.stats()["digests"]


def resume_each(states):
    def work(train):
        runs = []
        for state in states:
            next(iter(train))  # so that the wrong windows are in flight
            train.load_state_dict(state)
            runs.append(run_on(train)[1:])
        return runs

    return work


def one_epoch(train):
    train.set_epoch(EPOCH)
    batches = [(made.samples_of(b), b.names, b["label"].tolist(), b.valid.tolist()) for b in train]
    return batches, train.stats()["digests"][EPOCH]


def digests_of_parts(train):
    return [train.stats()["digests"][0] for _ in islice(train, 2)]


def run_command(config):
    with redirect_stdout(io.StringIO()) as out:
        assert main(["run", str(config), "--epochs", "2"]) == 0
    return re.findall(r"digest (\w+)", out.getvalue())


def cases(folder, images, damaged, rows):
    from mpi4py import MPI

    from hpcreader.feed import prefetch

    prefetch.FETCH_BYTES = 1  # a window a step, so that prefetch runs several steps ahead
    rank, found = MPI.COMM_WORLD.rank, {}
    for name, config in {"images": images, "rows": rows}.items():
        found[name] = first = job([0, 1, 2], config, None, run_on)
        for members, batch, exchange in RESUMERS:
            overrides = {"mini_batch_size": batch, "data_store.exchange": exchange}
            found[name, len(members), batch] = job(members, config, overrides, resume_each(first[0][0]))
    for name, (members, overrides) in JOBS.items():
        overrides = overrides | {"run_record": str(folder / f"{name}.json")}
        found[name] = job(members, damaged if "holes" in name else images, overrides, one_epoch)
    found["parts"] = job([0, 1, 2], images, None, digests_of_parts)

    for key, changed in DISAGREEMENTS.items():
        config, overrides = changed(images) if rank == 2 else (images, None)
        try:
            hpcreader.open(config, overrides=overrides).close()
        except hpcreader.ConfigError as error:
            found[key] = str(error)
    own = {"threads": rank + 1, "run_record": str(folder / f"own{rank}.json")}
    found["may differ"] = job([0, 1, 2, 3], images, own, len)

    found["run"] = run_command(folder / "job.yaml")
    if rank == 3:  # from here on it swaps two of its samples in each step
        keys_at = Order.keys_at
        Order.keys_at = lambda self, epoch, positions: keys_at(self, epoch, (positions ^ 1).clip(max=self.size - 1))
    found["faulty run"] = run_command(folder / "job.yaml")
    found["faulty stats"] = job([0, 1, 2, 3], images, None, run_on)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture(scope="module")
def results(folder):
    configs = []
    for kind in kinds.pngs, kinds.damaged, kinds.rows:
        (folder / kind.__name__).mkdir()
        configs.append(made.config(kind(folder / kind.__name__), batch=8, seed=4))
    saved(folder, configs[0])
    return on_ranks(cases, folder, *configs, ranks=4, nodes=2, timeout=280).results


@pytest.fixture(scope="module")
def found(results):
    return results[0]


def flat(per_rank):
    return [sample for step in made.joined(per_rank) for sample in step]


@pytest.mark.parametrize("name", ["images", "rows"])
@pytest.mark.parametrize(("members", "batch", "exchange"), RESUMERS)
def test_any_step_resumes_on_other_ranks_nodes_and_batch_sizes(found, name, members, batch, exchange):
    states, steps, _ = zip(*found[name], strict=True)
    assert states[0] == states[1] == states[2] and len(states[0]) == 7
    run = flat(steps)
    assert dict(run[:23]) != dict(run[23:])  # each epoch augments anew
    for number, state in enumerate(states[0]):
        resumed = flat([runs[number][0] for runs in found[name, len(members), batch]])
        assert resumed == run[23 * state["epoch"] + state["position"] :]


@pytest.mark.parametrize("name", JOBS)
def test_order_says_what_each_rank_had(found, folder, name):
    members, overrides = JOBS[name]
    by_rank = [
        [
            (EPOCH, step, rank, sample, sample_name, str(label))
            for step, (samples, names, labels, _) in enumerate(batches)
            for (sample, _), sample_name, label in zip(samples, names, labels, strict=True)
        ]
        for rank, (batches, _) in enumerate(found[name])
    ]
    words = ["order", folder / f"{name}.json", "--epoch", EPOCH]
    for rank, rows in enumerate(by_rank):
        assert command(*words, "--rank", rank).rows == rows
    firsts = by_rank[:: overrides.get("ranks_per_replica", 1)]
    rows = sorted((row for rows in firsts for row in rows), key=lambda row: row[1])
    assert command(*words).rows == rows
    assert command(*words, "--step", rows[-1][1]).rows == [row for row in rows if row[1] == rows[-1][1]]
    for sample in range(23) if "holes" in name else {row[3] for row in rows[-3:]}:
        ran = command(*words, "--name", f"{sample}.png")
        assert ran.rows == [row for row in rows if row[3] == sample]
        assert ("the job skipped it" in ran.err) == (not ran.rows)
    if "holes" not in name:
        settings = [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]
        assert command("order", folder / "job.yaml", *words[2:], "--ranks", len(members), *settings).rows == rows


@pytest.mark.parametrize("name", JOBS)
def test_replay_gives_each_ranks_bytes(found, folder, name):
    for rank, (batches, _) in enumerate(found[name]):
        for step, (samples, names, _, valid) in enumerate(batches):
            batch = hpcreader.replay(folder / f"{name}.json", epoch=EPOCH, step=step, rank=rank)
            assert (made.samples_of(batch), batch.names, batch.valid.tolist()) == (samples, names, valid)


def test_digests_are_equal_on_any_ranks_and_differ_with_the_samples(found):
    digests = {name: {digest for _, digest in found[name]} for name in JOBS}
    assert all(len(of_ranks) == 1 for of_ranks in digests.values())
    assert all(digests[name] == digests["short"] for name in ("pad", "empty shares", "per rank", "replicas"))
    assert digests["holes"] == digests["padded holes"]
    assert len(set().union(*digests.values())) == 4  # whole, dropped, with holes, and the subset

    expected = found["images"][0][2]
    assert found["run"] == [expected[0], expected[1]] and expected[0] != expected[1]
    for members, batch, _ in RESUMERS:
        assert all(runs[0][1] == expected for runs in found["images", len(members), batch])


def test_the_digests_of_an_epochs_parts_add_up(found):
    for members, batch, _ in RESUMERS:
        for steps in 1, 2:
            before, after = found["parts"][0][steps - 1], found["images", len(members), batch][-1][steps][1][0]
            assert f"{(int(before, 16) + int(after, 16)) % 2**64:016x}" == found["run"][0]


def test_a_rank_that_delivers_the_wrong_samples_changes_the_digest(found):
    assert len(found["faulty run"]) == 2 and set(found["faulty run"]).isdisjoint(found["run"])
    assert found["faulty stats"][3][2][0] != found["run"][0]


@pytest.mark.parametrize("key", DISAGREEMENTS)
def test_ranks_that_disagree_all_stop_and_say_on_what(results, key):
    [message] = {found[key] for found in results}
    assert re.match(rf"the ranks disagree on \S*{key}: .* on rank 0, but .* on rank 2", message)


def test_ranks_may_differ_in_what_is_their_own(found, folder):
    assert found["may differ"] == [3] * 4
    record = json.loads((folder / "own0.json").read_text())
    assert (record["ranks"], record["nodes"], len(list(folder.glob("own*")))) == (4, 2, 1)
