"""The parts of an item that are no containers, as arrays."""

from typing import Any

import numpy as np

from hpcreader.core.errors import DataError

TEXT = ("utf-8", "surrogatepass")  # which holds any str, such as a file name in another encoding

Path = tuple[Any, ...]  # the keys and places that lead to a part of an item


def name_of(path: Path) -> str:
    """An item, or its first part, is "data", which is where transforms look by default."""
    return "data" if path in ((), (0,)) else "/".join(map(str, path))


def array_of(path: Path, leaf: Any) -> np.ndarray:
    """Never a view of the data set's own memory, which its next read may change."""
    if isinstance(leaf, str | bytes):
        return np.frombuffer(leaf.encode(*TEXT) if isinstance(leaf, str) else leaf, np.uint8)
    if isinstance(leaf, list) and not leaf:
        return np.empty(0, bool)  # which widens to the type of any other item's numbers
    try:
        if hasattr(leaf, "getbands"):  # a Pillow image, to (C, H, W) as the transforms expect
            leaf = np.atleast_3d(np.asarray(leaf)).transpose(2, 0, 1)
        array = np.asarray(leaf.numpy(force=True) if hasattr(leaf, "detach") else leaf)
    except Exception as error:  # which is the object's own
        raise _unstorable(path, leaf, f" ({type(error).__name__}: {error})") from error
    if array.dtype.kind not in "biufc":
        raise _unstorable(path, leaf, "")
    if isinstance(leaf, list) and array.dtype.kind == "f" and any(type(n) is int and float(n) != n for n in leaf):
        raise DataError(f'part "{name_of(path)}" of the item has a whole number that no float holds, beside floats')
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _unstorable(path: Path, leaf: Any, cause: str) -> DataError:
    what = f'part "{name_of(path)}" of the item' if path else "the item"
    return DataError(
        f"{what} is a {type(leaf).__name__} that cannot be stored{cause}: make the data set return dense tensors, "
        "arrays, numbers, text or graphs of PyTorch Geometric, alone or in dicts, tuples and lists"
    )


def texts_of(column: Any) -> list[bytes]:
    """Of a batch's tensor, or list of them."""
    return [text.numpy(force=True).tobytes() for text in column]
