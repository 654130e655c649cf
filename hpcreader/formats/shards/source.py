"""The samples of shards, read by position."""

import threading
from functools import partial
from itertools import pairwise

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import DataError
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.arrays.data_file import DataFile, descriptors
from hpcreader.formats.image import ImageSource
from hpcreader.formats.image.masks import MaskSource
from hpcreader.formats.image.stored import MOST_TRIED
from hpcreader.formats.joined.media import JoinedMedia, part_reader
from hpcreader.formats.shards.index import shard_fields

LONG_READ = 16 << 20  # bytes: several Lustre stripes
GAP = 256 << 10  # unwanted bytes that cost less to read than to step over


class _Stretch:
    """Bytes of a shard that hold many members. The first thread to want one reads them all."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self.lock = threading.Lock()
        self.content: np.ndarray | None = None


class ShardSource(JoinedMedia):
    """What it is asked to load are samples, which are numbered through all the shards."""

    def __init__(self, reader: Reader, listing: Listing) -> None:
        assert listing.shards
        self._shards, self._catalog = listing.shards, Catalog.of(listing, {})
        self._files: dict[int, DataFile] = {}
        self._expected: dict[tuple[int, int], _Stretch] = {}  # by sample and field
        specs, first = shard_fields(reader, listing), self._first_samples(reader.max_bad_samples + MOST_TRIED)
        sources = {
            name: (MaskSource if spec.kind == "mask" else ImageSource)(
                part_reader(reader, spec), first, partial(self._read, field)
            )
            for field, (name, spec) in enumerate(specs.items())
        }
        super().__init__(reader, listing, specs, sources)

    def expect(self, entries: np.ndarray) -> None:
        shards, width = self._shards, self._shards.offsets.shape[1]
        samples, fields = np.repeat(entries, width), np.tile(np.arange(width), len(entries))
        files, starts = self._catalog.locate(samples)[0], shards.offsets[samples, fields]
        order = np.lexsort((starts, files))
        samples, fields, files, starts = samples[order], fields[order], files[order], starts[order]
        stops = starts + shards.sizes[samples, fields]
        apart = (np.diff(files) != 0) | (starts[1:] - stops[:-1] > GAP) | (np.diff(starts // LONG_READ) != 0)
        for first, last in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(samples)] if len(samples) else []):
            members = zip(samples[first:last].tolist(), fields[first:last].tolist(), strict=True)
            self._expected |= dict.fromkeys(members, _Stretch(int(starts[first]), int(stops[first:last].max())))

    def close(self) -> None:
        self._expected.clear()
        descriptors.clear()

    def _path(self, name: str, entry: int) -> None:
        return None

    def _read(self, field: int, sample: int) -> np.ndarray:
        start, size = self._shards.offsets.item(sample, field), self._shards.sizes.item(sample, field)
        stretch = self._expected.pop((sample, field), None) or _Stretch(start, start + size)
        with stretch.lock:
            if stretch.content is None:
                file = self._file(int(self._shards.starts.searchsorted(sample, "right")) - 1)
                stretch.content = np.asarray(file.read(stretch.start, stretch.stop - stretch.start))
                file.check_unchanged()
        return stretch.content[start - stretch.start :][:size].copy()  # so that no member keeps the rest alive

    def _file(self, entry: int) -> DataFile:
        file = self._files.get(entry) or self._files.setdefault(entry, DataFile(self.listing.path(entry)))
        if file.size != self._shards.lengths[entry]:
            raise DataError(
                f"was changed while in use: it had {self._shards.lengths[entry]} bytes, and now {file.size}"
            )
        return file

    def _first_samples(self, count: int) -> Listing:
        """As a list of files, for the sources that learn the type of their pixels from these."""
        listing, ids = self._catalog.listing, np.arange(min(count, len(self._catalog)))
        names, lines = Strings.of(self._catalog.names(ids)), listing.lines[self._catalog.locate(ids)[0]]
        return Listing(listing.origin, listing.prefix, names, lines, listing.rooted)
