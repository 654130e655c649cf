"""Files of arrays that commands write."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hpcreader.comm.node_file import cause_of
from hpcreader.core.errors import ConfigError


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As .npz, or else as HDF5."""
    try:
        (_write_npz if path.suffix.lower() == ".npz" else _write_hdf5)(path, arrays)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {cause_of(error)}") from None


def _write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # Not numpy.savez, whose own parameters would swallow a field named "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _write_hdf5(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)
