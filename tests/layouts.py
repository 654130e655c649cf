"""Writes an array in every layout that the array readers tell apart. Each writer returns the reader's options."""

import h5py
import netCDF4
import nibabel
import numpy as np
import zarr


def _hdf5(chunked=None, **options):
    def write(path, values, chunks):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, chunks=chunked and chunked(values.shape, chunks), **options)
        return {"name": "hdf5"}

    return write


def _virtual(path, values, chunks):
    """Some rows come from one source, one is all of another, and the last is joined from two."""
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    with h5py.File(path, "w") as file:
        for number, part in enumerate([np.s_[:-2], np.s_[-2], np.s_[-1:, :1], np.s_[-1:, 1:]]):
            layout[part] = h5py.VirtualSource(file.create_dataset(f"parts/{number}", data=values[part]))
        file.create_virtual_dataset("data", layout)
    return {"name": "hdf5"}


def _numpy(save, order="C"):
    def write(path, values, chunks):
        with open(path, "wb") as file:
            save(file, np.asarray(values, order=order))
        return {"name": "numpy"}

    return write


def _raw(path, values, chunks):
    path.write_bytes(b"abc" + values.tobytes())
    return {"name": "raw", "stored": {"dtype": values.dtype.str, "shape": values.shape[1:], "offset": 3}}


def _netcdf(form):
    def write(path, values, chunks):
        with netCDF4.Dataset(path, "w", format=form) as file:
            axes = [
                file.createDimension(f"axis{axis}", length if axis else None)
                for axis, length in enumerate(values.shape)
            ]
            file.createVariable("other", "i1", axes[:1])[:] = np.ones(len(values))
            file.createVariable("data", values.dtype.str[1:], axes)[:] = values
        return {"name": "netcdf"}

    return write


def _zarr(version, sharded=False):
    def write(path, values, chunks):
        options = {"shards": tuple(2 * size for size in chunks)} if sharded else {"order": "F"} if version == 2 else {}
        zarr.create_array(path, data=values, chunks=chunks, zarr_format=version, **options)
        return {"name": "zarr"}

    return write


def _nifti(suffix):
    def write(path, values, chunks):
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), named := path.with_suffix(suffix))
        named.rename(path)
        return {"name": "nifti"}

    return write


#: Those in which a part of a row can be read by itself.
BY_PARTS = {
    "contiguous": _hdf5(),
    "plain chunks": _hdf5(lambda shape, chunks: chunks),
    "chunks of whole rows": _hdf5(lambda shape, chunks: (2, *shape[1:])),
    "gzip": _hdf5(lambda shape, chunks: chunks, compression="gzip", shuffle=True),
    "lzf": _hdf5(lambda shape, chunks: chunks, compression="lzf"),
    "virtual": _virtual,
    "npy": _numpy(np.save),
    "npy in Fortran order": _numpy(np.save, "F"),
    "npz": _numpy(lambda file, values: np.savez(file, data=values)),
    "raw": _raw,
    "netCDF records": _netcdf("NETCDF3_CLASSIC"),
    "zarr 2": _zarr(2),
    "zarr 3": _zarr(3, sharded=True),
    "nii": _nifti(".nii"),
}
LAYOUTS = BY_PARTS | {
    "deflated npz": _numpy(lambda file, values: np.savez_compressed(file, data=values)),
    "deflated npz in Fortran order": _numpy(lambda file, values: np.savez_compressed(file, data=values), "F"),
    "nii.gz": _nifti(".nii.gz"),
}
