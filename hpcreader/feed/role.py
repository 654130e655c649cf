"""What a training loop iterates over."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol, Self

import numpy as np

from hpcreader.comm.launch import NO_WORKERS
from hpcreader.core.errors import ClusterError, ConfigError
from hpcreader.feed.advice import Advisor
from hpcreader.feed.batch import Batch, Step
from hpcreader.feed.prefetch import Prefetcher
from hpcreader.feed.state import read_state


class Owner(Protocol):
    """The open reader that a role belongs to."""

    def close(self) -> None: ...

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> None: ...

    def check_usable(self) -> None: ...


@dataclass(frozen=True)
class Feed:
    """All that a role is made of."""

    prefetcher: Prefetcher
    identity: dict[str, Any]  # the fixed part of its resume state
    names: Callable[[np.ndarray], list[str]]
    advisor: Advisor
    store: dict[str, Any]  # where this node's records are


@dataclass
class Delivered:
    """The positions that an epoch's latest pass covered, and this rank's term of their digest."""

    start: int
    stop: int
    digest: int = 0
    others: tuple[int, int] | None = None  # the other ranks' term, and the stop that it was computed for


class Role:
    """One role's batches for this rank. Each pass is the next epoch, of `len(role)` steps on every rank.

    for epoch in train.epochs(90):
        for batch in train:
            loss = model(batch["data"], batch["label"])
    """

    def __init__(self, owner: Owner, feed: Feed) -> None:
        self.name = feed.prefetcher.planner.order.role
        self.data, self._prefetcher, self._identity, self._names = owner, feed.prefetcher, feed.identity, feed.names
        self._advisor, self._steps, self._store = feed.advisor, feed.prefetcher.planner.steps, feed.store
        self.structure: Callable[[dict[str, Any]], Step] = Batch
        self._epoch = self._position = 0  # after the last sample delivered
        self._resuming = False  # the next pass goes on from that position
        self._spent: int | None = None  # a loaded epoch of which `last_batch: drop` leaves nothing
        self._pass: object | None = None
        self._open_passes = 0
        self._delivered: dict[int, Delivered] = {}
        self._samples = self._batches = 0

    def __len__(self) -> int:
        return len(self._steps)

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    @property
    def sampler(self) -> Self:
        """For loops that call `loader.sampler.set_epoch`."""
        return self

    @property
    def epochs_done(self) -> float:
        """With a fraction in mid-epoch."""
        return self._epoch + self._position / max(1, self._steps.samples)

    @property
    def in_pass(self) -> bool:
        """Whether a loop over this role has begun, and has neither ended nor been broken off."""
        return self._open_passes > 0

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch: from its start, or from the loaded step if a loaded state is in it."""
        epoch = operator.index(epoch)
        if epoch < 0:
            raise ConfigError(f"epochs count from 0, so there is no epoch {epoch}")
        if self._resuming and epoch == self._spent:
            self._epoch, self._position = epoch, self._steps.end
        elif not (self._resuming and epoch == self._epoch):
            self._go_to(epoch, 0)

    def epochs(self, count: int) -> Iterator[int]:
        """The epochs below `count` that are still to do."""
        for epoch in range(self._next_start()[0], count):
            self.set_epoch(epoch)
            yield epoch

    def state_dict(self) -> dict[str, Any]:
        """Counts delivered samples. Small, JSON-ready, not collective, and the same on every rank."""
        return self._identity | {"epoch": self._epoch, "position": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there, on any number of ranks and with any batch size."""
        epoch, position = read_state(state, self._identity, self._steps)
        self._spent = None if position < self._steps.end else epoch
        self._go_to(*((epoch, position) if self._spent is None else (epoch + 1, 0)))
        self._resuming = True

    def stats(self) -> dict[str, Any]:
        """This rank's counters and seconds by stage, each epoch's order digest, and its node's store."""
        meter = self._prefetcher.meter
        return {
            "batches": self._batches,
            "samples": self._samples,
            **{name: meter.counts[name] for name in ("messages", "bytes_received", "read_again")},
            "seconds": self.seconds(),
            "digests": {epoch: self._digest(epoch) for epoch in list(self._delivered)},
            "store": self.store_stats(),
        }

    def store_stats(self) -> dict[str, Any]:
        return dict(self._store)

    def seconds(self) -> dict[str, float]:
        return {"wait": 0.0, **self._prefetcher.meter.seconds}

    def quiet(self) -> None:
        """Do not say so if the reader is the bottleneck."""
        self._advisor.silent = True

    def own_digest(self, epoch: int) -> int:
        """This rank's term alone. The terms of all replicas add up, modulo 2**64, to the digest."""
        return self._delivered[epoch].digest

    def __iter__(self) -> Iterator[Any]:
        self._open_passes += 1
        try:
            yield from self._one_pass()
        finally:
            self._open_passes -= 1

    def _one_pass(self) -> Iterator[Any]:
        self.data.check_usable()
        epoch, start = self._next_start()
        self._go_to(epoch, start)
        self._pass = this_pass = object()
        self._delivered[epoch] = delivered = Delivered(start, start)
        cut, batch_size, end = self._prefetcher.delivery.cut, self._steps.batch_size, self._steps.end
        self._advisor.begin_pass()
        while start < end:
            window, columns = self._prefetcher.take(epoch, start)
            self._advisor.consider()
            for first, last, start, global_size, digest in window.steps:
                batch = self.structure(cut(columns, first, last))
                batch.epoch, batch.step, batch.global_size = epoch, (start - 1) // batch_size, global_size
                batch._samples = window.ids, window.valid, first, last, self._names
                self._epoch, self._position = (epoch, start) if start < end else (epoch + 1, 0)
                delivered.stop, delivered.digest = start, delivered.digest + digest
                self._batches, self._samples = self._batches + 1, self._samples + last - first
                yield batch
                if start < end:
                    self._check_current(this_pass)
            del columns, batch  # so that their memory can serve the next fetch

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

    def _next_start(self) -> tuple[int, int]:
        return (self._epoch, self._position) if self._resuming or not self._position else (self._epoch + 1, 0)

    def _go_to(self, epoch: int, position: int) -> None:
        self._epoch, self._position, self._resuming, self._pass = epoch, position, False, None

    def _check_current(self, this_pass: object) -> None:
        self.data.check_usable()
        if self._pass is not this_pass:
            raise ClusterError(
                f'this iterator over "{self.name}" was ended by a newer one, set_epoch or load_state_dict'
            )

    def _digest(self, epoch: int) -> str:
        """No call is collective, so the other ranks' terms are worked out from the order."""
        delivered = self._delivered[epoch]
        if delivered.others is None or delivered.others[1] != delivered.stop:
            others = self._prefetcher.planner.others_digest(epoch, delivered.start, delivered.stop)
            delivered.others = others, delivered.stop
        return digest_text(delivered.digest + delivered.others[0])


def digest_text(total: int) -> str:
    return f"{total % 2**64:016x}"
