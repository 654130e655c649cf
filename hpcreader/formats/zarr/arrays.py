"""tensorstore fetches and decodes an array's chunks and shards, straight into their place."""

import math
import os
from functools import cache
from typing import Any

import numpy as np

from hpcreader.core.errors import DamagedSample, DataError, import_extra
from hpcreader.core.stamps import FirstStamps
from hpcreader.formats.arrays.casts import native
from hpcreader.formats.arrays.cells import Cells, indexer, pieces
from hpcreader.formats.arrays.stored_arrays import BAND_BYTES, CellArray, StoredArray
from hpcreader.formats.zarr.metadata import Json, Node

#: These only round numbers before they are written, so there is nothing to undo.
ROUNDINGS = ("bitround", "numcodecs.bitround")
REMEDY = "write it with no filter, and with blosc, zstd, gzip or no compression"


def tensorstore() -> Any:
    return import_extra("tensorstore", package="tensorstore", extra="zarr", needed_by='reader "zarr"')


@cache
def _context() -> Any:
    """By default each rank would start a thread for every core of the node."""
    return tensorstore().Context({"data_copy_concurrency": {"limit": len(os.sched_getaffinity(0))}})


def open_array(node: Node, path: str, stamps: FirstStamps) -> StoredArray:
    try:
        dtype = _dtype(node)
        if dtype.kind in "SU":
            return Text(dtype, tuple(node.metadata["shape"]), ZarrArray(node, _as_bytes(node, dtype), path, stamps))
        if dtype.kind not in "biufcmM":
            holds = "text of varying length" if dtype.kind in "OT" else f"values of type {dtype}"
            raise DataError(f'"{path}" holds {holds}, which cannot be read: list the others under "fields"')
        return ZarrArray(node, _as_numbers(node, dtype), path, stamps, dtype)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f'tensorstore cannot read "{path}" ({_cause(error)}): {REMEDY}') from None


class ZarrArray(CellArray):
    """A chunk that has no file holds the fill value, as writers leave such chunks out."""

    weight = 32 << 10

    def __init__(
        self, node: Node, metadata: Json, path: str, stamps: FirstStamps, dtype: np.dtype | None = None
    ) -> None:
        folder = os.path.dirname(node.file)
        spec = {"driver": "zarr3" if node.version == 3 else "zarr", "kvstore": {"driver": "file", "path": f"{folder}/"}}
        self._store = (
            tensorstore()
            .open(spec | {"metadata": metadata}, open=True, assume_metadata=True, read=True, context=_context())
            .result()
        )
        super().__init__(native(dtype or np.dtype(np.uint8)), tuple(self._store.shape))
        self._path = path
        node.stamp.check(node.file, stamps.check_linked(node.file))
        self._stamps = {node.file: node.stamp, folder: stamps.check_linked(folder)}
        self.chunk_shape = tuple(self._store.chunk_layout.read_chunk.shape or ())
        self.chunk_bytes = math.prod(self.chunk_shape) * self.dtype.itemsize
        self.grain = max(1, min((*self.chunk_shape[:1], *self.shape[:1]), default=1))

    def read_cells(self, cells: Cells, out: np.ndarray) -> None:
        out, store = out.view(self._store.dtype.numpy_dtype), self._store if self.shape else self._store[None]
        rows, within = cells[0], list(map(indexer, cells[1:]))
        for piece in pieces(rows, self.grain * max(1, BAND_BYTES // (self.grain * max(out[:1].nbytes, 8)))):
            wanted = store.oindex[*map(_within_bounds, (indexer(rows[piece]), *within)), ...].translate_to[0]
            try:
                tensorstore().array(out[piece], copy=False, write=True, context=_context()).write(wanted).result()
            except ValueError as error:
                self._check_unchanged()
                if "os_error_code" in str(error) or "OS error" in str(error):
                    raise DataError(f'a chunk of "{self._path}" cannot be read: {_cause(error)}') from None
                raise DamagedSample(f'a chunk of "{self._path}" does not decode: {_cause(error)}') from None
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        """The chunks of a store that was removed would pass for ones that were left out."""
        for path, stamp in self._stamps.items():
            stamp.check(path)


class Text(StoredArray):
    """Text of a fixed length is read only as a time variable, and so all at once."""

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], stored: ZarrArray) -> None:
        super().__init__(dtype, shape)
        self._bytes = stored

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        out[...] = self._bytes.take(()).view(self.dtype)[rows]


def _within_bounds(index: slice | np.ndarray) -> slice | np.ndarray:
    """Unlike NumPy, tensorstore refuses a slice whose stop lies beyond the array."""
    if not isinstance(index, slice):
        return index
    return slice(index.start, range(index.start, index.stop, index.step)[-1] + 1, index.step)


def _dtype(node: Node) -> np.dtype:
    written = node.metadata["data_type" if node.version == 3 else "dtype"]
    if isinstance(written, list):
        return np.dtype([tuple(member) for member in written])
    name, options = (written, {}) if isinstance(written, str) else (written["name"], written.get("configuration", {}))
    if name in ("numpy.datetime64", "numpy.timedelta64"):
        return np.dtype(f"{name.removeprefix('numpy.')}[{options['scale_factor']}{options['unit']}]")
    if name in ("fixed_length_utf32", "null_terminated_bytes"):
        return np.dtype(("U", options["length_bytes"] // 4) if "utf32" in name else ("S", options["length_bytes"]))
    return np.dtype({"string": "O", "structured": "V"}.get(name, name))


def _as_numbers(node: Node, dtype: np.dtype) -> Json:
    """Return the metadata for tensorstore, which knows no dates, and refuses settings that only writers need."""
    metadata = {key: value for key, value in node.metadata.items() if key not in ("attributes", "dimension_names")}
    if node.version == 3:
        metadata["codecs"] = [codec for codec in metadata["codecs"] if _name(codec) not in ROUNDINGS]
    else:
        metadata["filters"] = [each for each in metadata.get("filters") or () if each["id"] not in ROUNDINGS] or None
        metadata["compressor"] = metadata.get("compressor") and {"id": metadata["compressor"]["id"]}
    if dtype.kind in "mM":
        fill = metadata.get("fill_value")
        metadata["fill_value"] = np.iinfo(np.int64).min if fill == "NaT" else fill
        metadata |= {"data_type": "int64"} if node.version == 3 else {"dtype": f"{dtype.str[0]}i8"}
    return metadata


def _as_bytes(node: Node, dtype: np.dtype) -> Json:
    """Return the metadata of an array of bytes that has the same chunks."""

    def widened(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: widened(each, name) for name, each in value.items()}
        if key in ("shape", "chunks", "chunk_shape"):
            return [*value[:-1], math.prod(value[-1:]) * dtype.itemsize]
        return list(map(widened, value)) if isinstance(value, list) else value

    return (
        widened(_as_numbers(node, dtype))
        | {"fill_value": 0}
        | ({"data_type": "uint8"} if node.version == 3 else {"dtype": "|u1"})
    )


def _name(codec: Json | str) -> str:
    return codec if isinstance(codec, str) else codec["name"]


def _cause(error: Exception) -> str:
    """tensorstore adds its whole spec, and places in its source code."""
    return str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0]
