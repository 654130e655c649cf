"""The one read path, for preload, data beyond memory, `replay` and `check`: sources, with their faults explained."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress, pairwise
from typing import TypeVar

import numpy as np

from hpcreader.comm import Cluster
from hpcreader.comm.node_file import cause_of
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import NOT_IN_LOCALE, DamagedSample, DataError, ReaderError, UnsuitableSample
from hpcreader.core.fields import Outputs, WiderFields
from hpcreader.core.listing import Listing
from hpcreader.core.meter import Meter
from hpcreader.core.stamps import FirstStamps
from hpcreader.formats import ArraySource

T = TypeVar("T")

SLOW_SAMPLES_AT_ONCE = 256  # at most, of those that are read one by one, so that the watchdog sees them move
QUICK = 0.1  # seconds for such a run
MOST_FAULTS_SHOWN = 20
WHOLE = 'Only a whole preload can allow for that: remove "preload: background"'
READ_FAULTS = ReaderError, OSError, UnicodeEncodeError


def describe_entry(listing: Listing, entry: int) -> str:
    return ": ".join(dict.fromkeys([listing.where(entry), listing.path(entry)]))


@contextmanager
def explained(describe: Callable[[], str], rank: int | None) -> Iterator[None]:
    """Put the place, and the rank if there are several, into the message of a fault."""
    try:
        yield
    except READ_FAULTS as error:
        kind = type(error) if isinstance(error, ReaderError) else DataError
        place, cause = describe(), NOT_IN_LOCALE if isinstance(error, UnicodeEncodeError) else str(error)
        if isinstance(error, OSError) and error.strerror and str(error.filename or "") in place:
            cause = cause_of(error)
        raise kind(f"{place}: {cause}{_of_rank(rank)}") from error.__cause__


def check_count(damaged: list[ReaderError], allowed: int) -> None:
    if len(damaged) > allowed:
        reasons = "\n".join(map(str, damaged[:MOST_FAULTS_SHOWN]))
        raise DamagedSample(f"{reasons}\nmore samples are damaged than max_bad_samples ({allowed})")


def _of_rank(rank: int | None) -> str:
    return "" if rank is None else f" (rank {rank})"


class RecordReader:
    """A catalog's data files, as one rank reads them."""

    def __init__(self, catalog: Catalog, stamps: FirstStamps, rank: int | None, max_bad_samples: int) -> None:
        self.catalog, self.rank, self.max_bad_samples = catalog, rank, max_bad_samples
        self.skipped: dict[int, ReaderError] = {}  # each damaged sample's id, and what is wrong with it
        self.forgiven: tuple[type[ReaderError], ...] = (DamagedSample,)
        #: Which of some records serve only samples that are never delivered, so that no fault of theirs counts.
        self.unneeded: Callable[[np.ndarray], np.ndarray] = partial(np.zeros_like, dtype=bool)
        self.preloaded = False  # after which a new hole would put the ranks' plans at odds
        self._stamps = stamps
        self._at_once = 1

    def describe(self, ids: np.ndarray | list[int]) -> str:
        """Of samples that share an entry."""
        ends = np.array([ids[0], ids[-1]])
        first, last = self.catalog.names(ends)
        samples = f'sample "{first}"' if first == last else f'samples "{first}" to "{last}"'
        return f"{describe_entry(self.catalog.listing, int(self.catalog.locate(ends)[0][0]))}, {samples}"

    def attempt(
        self, meter: Meter, stage: str, ids: np.ndarray | list[int], work: Callable[[], T], path: str = ""
    ) -> T:
        """Do some of the work that these samples need, timed and watched."""
        describe = partial(self.describe, ids)
        brief = f"sample id {ids[0]}" if len(ids) == 1 else f"sample ids {ids[0]} to {ids[-1]}"
        try:
            with meter.stage(stage, describe, f"{path}, {brief}" if path else brief):
                return work()
        except READ_FAULTS:
            with explained(describe, self.rank):
                raise

    def explain(self, error: UnsuitableSample, ids: np.ndarray) -> ReaderError:
        """The fault of one among these samples, with its place and its name."""
        kind = DamagedSample if isinstance(error, DamagedSample) else DataError
        return kind(f"{self.describe([ids[error.index]])}: {error}{_of_rank(self.rank)}")

    def note(self, ids: np.ndarray, meter: Meter) -> None:
        """These records, ascending, will be read again, so remember what their files are like now."""
        for span, entry, _ in self.runs(ids):
            self.attempt(meter, "read", ids[span], partial(self.check_unchanged, entry))

    def skip(self, sample: int, error: ReaderError) -> None:
        """Note a damaged sample, or raise its error if it cannot be forgiven."""
        allowed = self.max_bad_samples and isinstance(error, self.forgiven)
        if (self.preloaded or not allowed) and not self.unneeded(np.array([sample])).item():
            raise error
        self.skipped[sample] = type(error)(*error.args)  # without the frames, and all that they hold
        self._check_count()

    def share_faults(self, cluster: Cluster) -> None:
        """Every rank learns what all have skipped."""
        everyones = {sample: error for skipped in cluster.gather(self.skipped) for sample, error in skipped.items()}
        self.skipped = {sample: everyones[sample] for sample in sorted(everyones)}
        cluster.agree(self._check_count)

    def damaged(self) -> list[ReaderError]:
        """What is wrong with the samples that were skipped, and not excluded anyway."""
        skipped = self.skipped.copy()
        return list(compress(skipped.values(), ~self.unneeded(np.fromiter(skipped, np.int64))))

    def _check_count(self) -> None:
        if len(self.skipped) > self.max_bad_samples:
            check_count(self.damaged(), self.max_bad_samples)

    def check_unchanged(self, entry: int) -> None:
        """A file that is read again must be the one that the job began with. The first call only takes note."""
        self._stamps.check_listed(entry, self.catalog.listing.path(entry))

    def runs(self, ids: np.ndarray, longest: int | None = None) -> Iterator[tuple[slice, int, np.ndarray]]:
        """Cut ascending ids into runs within one entry: where each is among the ids, its entry and its rows."""
        entries, rows = self.catalog.locate(ids)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(entries)) + 1).tolist(), len(ids)]):
            step = longest or max(1, stop - start)
            for first in range(start, stop, step):
                span = slice(first, min(first + step, stop))
                yield span, int(entries[first]), rows[span]

    def read_arrays(self, source: ArraySource, ids: np.ndarray, out: Outputs, meter: Meter) -> None:
        """Read ascending, distinct samples. A skipped one's row is left as it is, or is missing from a list."""
        for span, entry, rows in self.runs(ids):
            at = span.start
            while len(rows):
                most = len(rows) if self.catalog.exact else max(self._at_once, source.rows_at_once)
                count, began = min(len(rows), most), time.monotonic()
                self._read_some(source, ids[at : at + count], entry, rows[:count], out, at, meter)
                quick = max(1, int(count * QUICK / (time.monotonic() - began)))
                self._at_once = min(quick, 2 * self._at_once, SLOW_SAMPLES_AT_ONCE)
                at, rows = at + count, rows[count:]

    def read_run(self, source: ArraySource, ids: range, out: dict[str, np.ndarray], meter: Meter) -> bool:
        """Read records that follow each other in one file. False leaves them, and any damage, to `read_arrays`."""
        entries, rows = self.catalog.locate(np.array(ids[:1]))
        read = partial(source.read_runs, self.catalog, entries.item(), rows, {n: each[None] for n, each in out.items()})
        with suppress(DamagedSample):
            return self.catalog.exact and self.attempt(meter, "read", [ids[0], ids[-1]], read)
        return False

    def _read_some(
        self, source: ArraySource, ids: np.ndarray, entry: int, rows: np.ndarray, out: Outputs, at: int, meter: Meter
    ) -> None:
        span = slice(at, at + len(ids))
        part: Outputs = {name: [] if isinstance(column, list) else column[span] for name, column in out.items()}

        def read() -> None:
            try:
                source.read(self.catalog, entry, rows, part)
            except WiderFields as wider:
                if not self.preloaded:
                    raise
                name = next(
                    (n for n, field in wider.fields.items() if field != self.catalog.fields[n]), min(wider.fields)
                )
                raise DataError(
                    f'"{name}" is {wider.fields[name]}, but {self.catalog.fields[name]} in other samples. {WHOLE}'
                ) from None
            if self.preloaded:
                self.check_unchanged(entry)

        try:
            self.attempt(meter, "read", ids, read, self.catalog.listing.path(entry))
        except self.forgiven as error:
            if len(ids) == 1 or not isinstance(error, DamagedSample):
                return self.skip(int(ids[0]), error)
            half = len(ids) // 2  # to find just which samples are damaged
            self._read_some(source, ids[:half], entry, rows[:half], out, at, meter)
            self._read_some(source, ids[half:], entry, rows[half:], out, at + half, meter)
        else:
            for name, column in out.items():
                if isinstance(column, list):
                    column.extend(part[name])
