"""Objects that a worker must find for itself, or share with its rank, and not get a copy of."""

import mmap
import pickle
import pkgutil
import random
import sys
from typing import Any

import numpy as np

from hpcreader.core.columns import address_of

GLOBAL_GENERATORS = {
    id(pkgutil.resolve_name(name)): name
    for name in (f"{module.__name__}:random.__self__" for module in (random, np.random))
}


def reduce_specially(value: Any) -> tuple | None:
    """As `__reduce__` would, or None if it is no such object."""
    kind, torch, h5py = type(value), sys.modules.get("torch"), sys.modules.get("h5py")
    if id(value) in GLOBAL_GENERATORS:
        return pkgutil.resolve_name, (GLOBAL_GENERATORS[id(value)],)
    if kind in (np.ndarray, np.memmap):
        return _reduce_mapped(value)
    if torch and value is torch.default_generator:
        return pkgutil.resolve_name, ("torch:default_generator",)
    if torch and issubclass(kind, torch.Tensor):
        return _reduce_tensor(value, torch)
    if h5py and kind in (h5py.File, h5py.Group, h5py.Dataset) and value and value.name:
        file = value.file
        if file.mode == "r" and file.driver in ("sec2", "stdio"):
            return _in_hdf5, (file.filename, None if kind is h5py.File else value.name)
    return None


def _reduce_tensor(tensor: Any, torch: Any) -> tuple | None:
    """As an array, whose memory all the workers share."""
    if tensor.device.type != "cpu":
        raise pickle.PicklingError(f"it refers to a tensor on {tensor.device}")
    try:
        return (torch.from_numpy, (tensor.numpy(),)) if type(tensor) is torch.Tensor else None
    except (TypeError, RuntimeError):  # NumPy has no such type or layout, or it has a gradient
        return None


def _reduce_mapped(array: np.ndarray) -> tuple | None:
    """A file that is mapped for reading may be far larger than memory."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.filename):
        return None
    if whole.mode != "r":
        raise pickle.PicklingError(f"it may write to {whole.filename}, unless that is mapped with mode 'r'")
    offset = whole.offset + address_of(array) - address_of(whole)
    return _in_file, (str(whole.filename), array.shape, array.dtype, offset, array.strides)


def _in_file(path: str, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: tuple[int, ...]) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _in_hdf5(path: str, name: str | None) -> Any:
    import h5py

    file = h5py.File(path)
    return file if name is None else file[name]
