"""What a training loop iterates over."""

import operator
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Protocol, Self

import numpy as np
import torch

from hpcreader.comm.launch import NO_WORKERS
from hpcreader.core.errors import ClusterError, ConfigError
from hpcreader.feed import accelerate_hooks
from hpcreader.feed.advice import Advisor
from hpcreader.feed.batch import Batch, Fetched
from hpcreader.feed.cursor import Cursor
from hpcreader.feed.delivery import cut
from hpcreader.feed.looking import describe, one_sample
from hpcreader.feed.prefetch import Prefetcher
from hpcreader.feed.state import read_state
from hpcreader.order import Fetch, Planner


class Owner(Protocol):
    """The open reader that a role belongs to."""

    def close(self) -> None: ...

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> None: ...

    def is_usable(self) -> bool: ...

    def check_usable(self) -> None: ...


@dataclass(frozen=True)
class Feed:
    """All that a role is made of."""

    prefetcher: Prefetcher
    identity: dict[str, Any]  # the fixed part of its resume state
    cursor: Cursor
    advisor: Advisor
    store: Callable[[], dict[str, Any]]  # where this node's records are


@dataclass
class Covered:
    """The positions that an epoch's latest pass covered, and this rank's term of their digest."""

    start: int
    stop: int
    digest: int = 0
    others: int = 0  # the other ranks' term, as far as it has been worked out
    others_stop: int = 0


class Role:
    """One role's batches for this rank. Each pass is the next epoch, of `len(role)` steps on every rank.

    for epoch in train.epochs(90):
        for batch in train:
            loss = model(batch["data"], batch["label"])
    """

    def __init__(self, owner: Owner, feed: Feed) -> None:
        self.name, self.data = feed.prefetcher.planner.order.role, owner
        self._prefetcher, self._identity, self._cursor = feed.prefetcher, feed.identity, feed.cursor
        self._advisor, self._steps, self._store = feed.advisor, feed.prefetcher.planner.steps, feed.store
        self._fetcher = feed.prefetcher.fetcher
        self._meter, self._mixture = self._fetcher.supply.meter, self._fetcher.supply.mixture
        self.structure: Callable[[Batch], Any] | None = None  # for `cache`
        self._covered: dict[int, Covered] = {}
        self._open_passes = self._samples = self._batches = 0

    def __len__(self) -> int:
        """With a `batch_budget` it varies: it is that of the pass under way, or else of the next."""
        return len(self._steps.of((self._cursor.place if self.in_pass else self._cursor.next_start())[0]))

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    @property
    def sampler(self) -> Self:
        """For loops that call `loader.sampler.set_epoch`."""
        return self

    @property
    def epochs_done(self) -> float:
        """With a fraction in mid-epoch."""
        epoch, position = self._cursor.counted
        return epoch + position / max(1, self._steps.samples)

    @property
    def in_pass(self) -> bool:
        """Whether a loop over this role has begun, and has neither ended nor been broken off."""
        return self._open_passes > 0

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch: from its start, or from the loaded step if a loaded state is in it."""
        epoch = operator.index(epoch)
        if epoch < 0:
            raise ConfigError(f"epochs count from 0, so there is no epoch {epoch}")
        self._cursor.set_epoch(epoch)

    def epochs(self, count: int) -> Iterator[int]:
        """The epochs below `count` that are still to do."""
        for epoch in range(self._cursor.next_start()[0], count):
            self.set_epoch(epoch)
            yield epoch

    def state_dict(self) -> dict[str, Any]:
        """Counts delivered samples. Small, JSON-ready, not collective, and the same on every rank."""
        return self._identity | dict(zip(("epoch", "position"), self._cursor.place, strict=True))

    def load_state_dict(self, state: Mapping[str, Any], *, data_changed: bool = False) -> None:
        """Go on from there, on any number of ranks and with any batch size."""
        self._cursor.load(*read_state(state, self._identity, self._steps, data_changed))

    def whole(self) -> "Whole":
        """Every sample of the role, on this rank alone and in batches of its usual size. It is not collective.

        if data.rank == 0:
            for batch in data["validate"].whole():
                ...
        """
        planner, epoch = self._prefetcher.planner, self._cursor.next_start()[0]
        steps = self._steps.for_one_rank().of(epoch)
        return Whole(partial(self._all_of, Planner(planner.order, steps, 0, planner.skipped), epoch), len(steps))

    def sample(self, name_or_id: str | int, raw: bool = False) -> Any:
        """One sample's tensors, as the next pass will transform them or else `raw`. It is not collective."""
        self.data.check_usable()
        return one_sample(self._fetcher, name_or_id, None if raw else self._cursor.next_start()[0])

    def stats(self) -> dict[str, Any]:
        """This rank's counters and seconds by stage, each epoch's order digest, and its node's store."""
        return {
            "batches": self._batches,
            "samples": self._samples,
            **{
                name: self._meter.counts[name]
                for name in ("messages", "bytes_received", "read_again", "decoded_on_gpu")
            },
            "seconds": self.seconds(),
            "digests": {epoch: self._digest(epoch) for epoch in list(self._covered)},
            "path": self._fetcher.delivery.path,
            "store": self.store_stats(),
        }

    def store_stats(self) -> dict[str, Any]:
        return self._store()

    def seconds(self) -> dict[str, float]:
        return {"wait": 0.0, **self._meter.seconds}

    def quiet(self) -> None:
        """Do not say so if the reader is the bottleneck."""
        self._advisor.silent = True

    def own_digest(self, epoch: int) -> int:
        """This rank's term alone. The terms of all replicas add up, modulo 2**64, to the digest."""
        return self._covered[epoch].digest

    def __iter__(self) -> Iterator[Any]:
        if accelerate_hooks.in_use():
            return accelerate_hooks.announced(self._pass(), lambda: self._cursor.place[1] == 0, self._steps.ranks)
        return self._pass()

    def _pass(self) -> Generator[Any, None, None]:
        self.data.check_usable()
        cursor, usable = self._cursor, self.data.is_usable
        this = cursor.begin()
        epoch, start, end, covered = this.epoch, this.stop, this.end, Covered(this.stop, this.stop)
        self._advisor.begin_pass()
        self._open_passes += 1
        try:
            if start >= end:
                cursor.count(this, start)
            while start < end:
                is_first, origin = covered.start == start, start
                fetch, columns = self._prefetcher.take(epoch, start, covered.start)
                self._advisor.consider()
                for batch, (first, last, start, _, _, digest) in self._batches_of(fetch, columns, origin):
                    covered.stop, covered.digest = start, covered.digest + digest
                    self._batches, self._samples = self._batches + 1, self._samples + last - first
                    if is_first:
                        cursor.open(this, start)
                        self._covered.setdefault(epoch, covered)
                        yield batch
                        self._go_on(cursor.is_open(this), start < end)
                        if cursor.is_open(this):
                            cursor.count(this, start)
                        self._covered[epoch], is_first = covered, False
                    else:
                        cursor.advance(start)
                        yield batch
                        if cursor.current is not this or not usable():
                            self._go_on(cursor.current is this, start < end)
                columns = batch = None  # type: ignore[assignment]  # their memory can serve the next fetch
        finally:
            cursor.leave(this)
            self._open_passes -= 1

    def __repr__(self) -> str:
        return describe(self._fetcher, self._steps, self._store())

    def close(self) -> None:
        """Close the reader that this role belongs to."""
        self.data.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.data.__exit__(*exception)

    def __getitem__(self, index: int) -> NoReturn:
        raise ClusterError(f"a role is a loader, not a data set. {NO_WORKERS}")

    def __reduce__(self) -> NoReturn:
        raise ClusterError(f"a role cannot be pickled or copied: save its state_dict(). {NO_WORKERS}")

    def _batches_of(self, fetch: Fetch, columns: dict[str, Any], start: int = 0) -> Iterator[tuple[Any, list[int]]]:
        """With their steps, from that position on. This loop is most of what a small batch costs."""
        fetched = Fetched.of(fetch.ids, fetch.valid, self._mixture, columns)
        structure, epoch = self.structure, fetch.epoch
        arrays, from_numpy = list(columns.items()), torch.from_numpy
        all_arrays = all(isinstance(column, np.ndarray) for column in columns.values())
        for step in fetch.steps:
            first, last, stop, number, global_size, _ = step
            if stop > start:
                batch = Batch() if all_arrays else Batch(cut(columns, first, last))
                for name, array in arrays if all_arrays else ():
                    batch[name] = from_numpy(array[first:last])
                batch.epoch, batch.step, batch.global_size = epoch, number, global_size
                batch._samples = fetched, first, last
                yield structure(batch) if structure else batch, step

    def _all_of(self, planner: Planner, epoch: int) -> Iterator[Any]:
        self.data.check_usable()
        for fetch, columns in self._prefetcher.alone(planner, epoch):
            for batch, _ in self._batches_of(fetch, columns):
                yield batch
                self.data.check_usable()

    def _go_on(self, current: bool, more: bool) -> None:
        if more:
            self.data.check_usable()
            if not current:
                raise ClusterError(
                    f'this iterator over "{self.name}" was ended by a newer one, set_epoch or load_state_dict'
                )

    def _digest(self, epoch: int) -> str:
        """No call is collective, so the other ranks' terms are worked out from the order."""
        covered = self._covered[epoch]
        if covered.others_stop < covered.stop:
            start = max(covered.start, covered.others_stop)
            covered.others += self._prefetcher.planner.others_digest(epoch, start, covered.stop)
            covered.others_stop = covered.stop
        return digest_text(covered.digest + covered.others)


class Whole(Iterator[Any]):
    """Batches that know how many they are. Each loop over them begins anew, as over a loader."""

    def __init__(self, new_pass: Callable[[], Iterator[Any]], count: int) -> None:
        self._new_pass, self._batches, self._count = new_pass, new_pass(), count

    def __iter__(self) -> Iterator[Any]:
        return self._new_pass()

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return self._count


def digest_text(total: int) -> str:
    return f"{total % 2**64:016x}"
