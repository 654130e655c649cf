"""Which paths lead to one file, by any spelling and through symbolic or hard links. No file is opened.

A stat for each of millions of files is too slow on Lustre, but reading a folder gives its files' inode numbers in bulk.
So only symbolic links and the files of small folders need a stat, and the ranks share both kinds of work.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice

import numpy as np

from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.packed import as_bytes, concatenate, of_bytes, release_scratch, split_paths, take
from hpcreader.comm import Cluster
from hpcreader.comm.shared_work import Progress, work_together
from hpcreader.core.meter import Meter
from hpcreader.core.strings import Strings

FEWEST_IN_FOLDER = 8  # paths, for which reading their folder beats a stat of each
NAMES_PER_STAT = 64  # a folder's names cost about this much less, which bounds how far a large one is read
NAMES_AT_ONCE, STATS_AT_ONCE = 4096, 256
STAT_THREADS = 8  # they mostly wait for the server

Watch = Callable[[], AbstractContextManager[None]]
#: A number for each of a few paths: uint64, and 0 where it cannot tell.
Look = Callable[[Strings, Watch], np.ndarray]
#: Places among the paths, and where each run of them starts and the last one ends. One rank looks at a whole run.
Runs = tuple[np.ndarray, np.ndarray]


def same_files(paths_of: Callable[[], Strings], cluster: Cluster, meter: Meter) -> np.ndarray:
    """For each absolute path, the place of the first that leads to its file. Collective; rank 0 calls `paths_of`."""
    paths, spelt_alike = cluster.from_first(lambda: (paths := paths_of(), first_equal(paths)))
    ask = partial(_ask, paths, cluster, meter)

    def distinct() -> np.ndarray:
        return np.flatnonzero(spelt_alike == np.arange(len(paths)))

    listed = ask(lambda: _by_folder(paths, distinct()), _listed_inodes, 1)
    looked_up = ask(lambda: _in_blocks(distinct(), listed), partial(_stats, lambda status: status.st_ino), STAT_THREADS)
    # Inodes only propose a match: two file systems use the same numbers, and each node numbers its devices its own way.
    stamps = ask(lambda: _by_inode(listed | looked_up), partial(_stats, _stamp), STAT_THREADS)

    def firsts() -> np.ndarray:
        first, stamped = np.arange(len(paths)), np.flatnonzero(stamps)
        _, earliest, same = np.unique(stamps[stamped], return_index=True, return_inverse=True)
        first[stamped] = stamped[earliest[same]]
        release_scratch()
        return first[spelt_alike]

    return cluster.from_first(firsts)


def _ask(
    paths: Strings, cluster: Cluster, meter: Meter, plan: Callable[[], Runs], look: Look, threads: int
) -> np.ndarray:
    """The answers for all the paths, on rank 0: 0 for those that are in no run."""
    places, starts = cluster.from_first(plan)
    mine: list[tuple[np.ndarray, np.ndarray]] = []

    def visit(run: int) -> int:
        chosen = places[starts[run] : starts[run + 1]]
        watch = partial(meter.stage, "index", lambda: f"the files beside {paths[chosen[0]]}")
        mine.append((chosen, look(take(paths, chosen), watch)))
        return len(chosen)

    answers = np.zeros(len(paths) if cluster.rank == 0 else 0, np.uint64)
    if len(places):
        tasks = (partial(visit, run) for run in range(cluster.rank, len(starts) - 1, cluster.size))
        work_together(cluster, tasks, threads, Progress("looking for links", len(places), "files"))
        for share in cluster.collect(mine):
            for chosen, found in share:
                answers[chosen] = found
    return answers


def _by_folder(paths: Strings, places: np.ndarray) -> Runs:
    return _groups(places, first_equal(split_paths(paths)[0])[places], FEWEST_IN_FOLDER)


def _in_blocks(places: np.ndarray, known: np.ndarray) -> Runs:
    places = places[known[places] == 0]
    return places, np.append(np.arange(0, len(places), STATS_AT_ONCE), len(places))


def _by_inode(inodes: np.ndarray) -> Runs:
    places = np.flatnonzero(inodes)
    return _groups(places, inodes[places], 2)


def _groups(places: np.ndarray, keys: np.ndarray, fewest: int) -> Runs:
    order = np.argsort(keys, kind="stable")
    sizes = np.unique(keys[order], return_counts=True)[1]
    large = sizes >= fewest
    return places[order[np.repeat(large, sizes)]], np.concatenate([[0], np.cumsum(sizes[large])])


def _listed_inodes(paths: Strings, watch: Watch) -> np.ndarray:
    """As the paths' one folder lists them. A symbolic link's own inode says nothing."""
    [sample] = as_bytes(take(paths, np.zeros(1, np.int64)))
    names, numbers = [], []
    with suppress(OSError):  # reading the data reports what matters
        with watch():
            children = os.scandir(sample[: sample.rindex(b"/") + 1])
        with children:
            for _ in range(0, NAMES_PER_STAT * len(paths), NAMES_AT_ONCE):
                with watch():
                    batch = list(islice(children, NAMES_AT_ONCE))
                    numbers.append(np.array([0 if child.is_symlink() else child.inode() for child in batch], np.uint64))
                names.append(of_bytes([child.path for child in batch]))
                if len(batch) < NAMES_AT_ONCE:
                    break
    inodes = np.concatenate([*numbers, np.zeros(len(paths), np.uint64)])
    inodes = inodes[first_equal(concatenate(*names, paths))[-len(paths) :]]
    # Some file systems, such as many under FUSE, list made-up numbers.
    tried = np.flatnonzero(inodes)[:1]
    honest = (_stats(lambda status: status.st_ino, take(paths, tried), watch) == inodes[tried]).all()
    return inodes if honest else np.zeros_like(inodes)


def _stats(number: Callable[[os.stat_result], int], paths: Strings, watch: Watch) -> np.ndarray:
    found = np.zeros(len(paths), np.uint64)
    for place, path in enumerate(as_bytes(paths)):
        with suppress(OSError), watch():
            found[place] = number(os.stat(path))
    return found


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)) % 2**64
