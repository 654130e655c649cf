"""Files read without HDF5, which takes longer to describe a small file than the system takes to read it.

If a file is byte for byte one that HDF5 has described, apart from its datasets' values, its times and its remarks,
the description holds for both.
"""

from dataclasses import dataclass

import numpy as np
from h5py import h5d, h5l, h5o

from hpcreader.formats.arrays.table import FileTable
from hpcreader.formats.hdf5.files import Hdf5File
from hpcreader.formats.hdf5.headers import read_header

MOST_TEMPLATES = 8
MOST_OBJECTS = 256
MOST_METADATA = 1 << 18  # bytes


class Lookalikes:
    """A template for each of the first few file sizes that come twice in a row."""

    def __init__(self) -> None:
        self._templates: dict[int, _Template | None] = {}
        self._last_size = -1

    def table_of(self, file: Hdf5File) -> FileTable | None:
        template = self._templates.get(file.size)
        return template.table_of(file) if template else None

    def learn(self, file: Hdf5File, table: FileTable) -> None:
        """From a file that HDF5 has described."""
        if file.size == self._last_size and file.size not in self._templates and len(self._templates) < MOST_TEMPLATES:
            self._templates[file.size] = _template_of(file, table)
        self._last_size = file.size


@dataclass(frozen=True)
class _Template:
    file: Hdf5File
    table: FileTable
    spans: list[tuple[int, int]]  # the offset and size of each stretch between the datasets' values
    metadata: np.ndarray  # their bytes
    fixed: np.ndarray  # 255 for each byte that a lookalike shares, else 0

    def table_of(self, file: Hdf5File) -> FileTable | None:
        """None unless the file, which has the same size, is a lookalike."""
        if ((_metadata(file, self.spans) ^ self.metadata) & self.fixed).any():
            return None
        return self.table.moved(self.file, file)


def _template_of(file: Hdf5File, table: FileTable) -> _Template | None:
    """None unless the file is simple, and the table reads only stretches of that file itself."""
    if table.moved(file, file) is None or not (objects := _objects(file)):
        return None
    datasets = [each for each in objects if isinstance(each, h5d.DatasetID) and each.get_storage_size()]
    values = sorted({(at, at + d.get_storage_size()) for d in datasets if (at := d.get_offset()) is not None})
    edges = [0, *(edge for span in values for edge in span), file.size]
    spans = [(start, stop - start) for start, stop in zip(edges[::2], edges[1::2], strict=True) if stop != start]
    if edges != sorted(edges) or sum(size for _, size in spans) > MOST_METADATA:
        return None

    places = np.concatenate([np.arange(start, start + size) for start, size in spans])
    fixed, base = np.full(len(places), 255, np.uint8), file.handle().get_create_plist().get_userblock()
    for address in (base + h5o.get_info(each).addr for each in objects):
        if header := read_header(file, address):
            fixed[np.isin(places, address + np.flatnonzero(header.fixed == 0))] = 0
    metadata = _metadata(file, spans)
    file.check_unchanged()
    return _Template(file, table, spans, metadata, fixed)


def _objects(file: Hdf5File) -> list[object]:
    """All its groups and datasets; none if they are many, or if it links to any file, which might be itself."""
    handle, names = file.handle(), [b"."]

    def unfit(name: bytes, link: h5l.LinkInfo) -> bool | None:
        names.extend([name] * (link.type == h5l.TYPE_HARD))
        return len(names) > MOST_OBJECTS or link.type == h5l.TYPE_EXTERNAL or None

    try:
        return [] if handle.links.visit(unfit, info=True) else [h5o.open(handle, name) for name in names]
    except (KeyError, OSError, RuntimeError):  # damage, which is no fault until it is read
        return []


def _metadata(file: Hdf5File, spans: list[tuple[int, int]]) -> np.ndarray:
    return np.frombuffer(b"".join(file.read(*span) for span in spans), np.uint8)
