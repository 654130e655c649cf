"""What is particular to each of LBANN's readers."""

import os
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from hpcreader.compat.lbann.transforms import image_transforms
from hpcreader.compat.prototext import Message
from hpcreader.syntax.tree import Needed, Text, Tree


def _imagenet(message: Message) -> Tree:
    reader = {"name": "image", **_lists(message), "num_labels": message.integer("num_labels") or 1000}
    reader |= {key: message.text(key) for key in ("data_filename", "label_filename")}
    if not reader["sample_list"]:
        reader["data_filedir"] = reader["data_filedir"] or "."
    message.allow("disable_responses")
    return reader | {"transforms": image_transforms(message)}


def _hdf5_groups(message: Message) -> Tree:
    message.allow("enable_labels", "enable_responses", "disable_labels", "disable_responses")  # the schema selects
    schemas = {
        key: message.text(key) or Needed(f'"{key}" is needed', message.name.where)
        for key in ("data_schema_filename", "experiment_schema_filename")
    }
    return _groups(message) | schemas


def _jag(message: Message) -> Tree:
    message.allow("disable_labels", "disable_responses")  # the metadata selects
    return _groups(message)


def _groups(message: Message) -> Tree:
    message.inert("data_filename", "label_filename", why="the sample list names the data")
    return {"name": "hdf5", **_lists(message), "unpack": False}


def _hdf5_files(message: Message) -> Tree:
    keys = {name: message.text(f"hdf5_key_{name}") for name in ("data", "labels", "responses")}
    if not keys["data"]:
        message.fault("hdf5_key_data", "is needed")
    fields: Tree = {
        name: {"path": keys[name], "dtype": "float32"} for name in ["data", *_targets(message)] if keys[name]
    }
    count = message.integer("num_responses")
    if "responses" in fields:
        fields["responses"]["shape"] = [count or -1]
    message.allow("hdf5_hyperslab_labels")
    message.inert("scaling_factor_int16", "data_filename", "label_filename", why="LBANN's hdf5 reader does not use it")
    files = {
        "data_filedir": message.text("data_filedir") or ".",
        "data_file_pattern": message.text("data_file_pattern"),
    }
    return {"name": "hdf5", **files, "sample": "file", "fields": fields, "unpack": False}


def _npy(message: Message) -> Tree:
    targets = _targets(message)
    if len(targets) > 1:
        message.fault("disable_labels", 'or "disable_responses" is needed: a row\'s last value is one or the other')
    fields: Tree = {"data": {"path": "data", "span": [0, -1] if targets else None, "dtype": "float32"}}
    for name in targets:
        dtype, shape = ("int64", []) if name == "labels" else ("float32", [1])
        fields[name] = {"path": "data", "span": [-1, None], "dtype": dtype, "shape": shape}
    return _numpy(message, _data_file(message), fields)


def _npz(message: Message) -> Tree:
    path = _data_file(message)
    return _numpy(message, path, _npz_fields(message, "labels", lambda: path))


def _npz_list(message: Message) -> Tree:
    """Each file holds one sample, along a first axis of length 1."""
    path = _data_file(message)

    def first_file() -> str:
        with open(path, errors="surrogateescape") as file:
            return next(iter(file.read(2**16).split()), "")

    return _numpy(message, path, _npz_fields(message, "frm", first_file)) | {"name": "lbann_numpy", "data_filedir": "."}


def _numpy(message: Message, path: Text, fields: Tree) -> Tree:
    message.inert("label_filename", why="the labels are in the data file")
    return {"name": "numpy", "data_filename": path, "sample": "row", "fields": fields}


def _data_file(message: Message) -> Text:
    """LBANN's own examples name the file in `data_filedir`."""
    if path := message.text("data_filename"):
        message.inert("data_filedir", why='LBANN opens "data_filename" as it is written')
        return path
    return message.text("data_filedir")


def _npz_fields(message: Message, label_key: str, first_file: Callable[[], str]) -> Tree:
    factor = message.number("scaling_factor_int16")
    if factor and not _holds_int16(first_file):
        message.inert("scaling_factor_int16", why="the data is not int16")
        factor = 0
    targets = {"labels": {"path": label_key, "dtype": "int64"}, "responses": {"dtype": "float32"}}
    return {"data": {"dtype": "float32", "scale": factor or None}} | {name: targets[name] for name in _targets(message)}


def _holds_int16(first_file: Callable[[], str]) -> bool:
    """From the array's header. Where the data is out of reach, the config's word is taken for it."""
    npy = np.lib.format
    with (
        suppress(OSError, KeyError, ValueError, zipfile.BadZipFile),
        zipfile.ZipFile(first_file()) as archive,
        archive.open("data.npy") as array,
    ):
        read_header = npy.read_array_header_1_0 if npy.read_magic(array) == (1, 0) else npy.read_array_header_2_0
        return read_header(array)[2].name == "int16"
    return True


def _targets(message: Message) -> list[str]:
    return [name for name in ("labels", "responses") if not message.flag(f"disable_{name}")]


def _lists(message: Message) -> Tree:
    path, old_path, folder = message.text("sample_list"), message.text("index_list"), message.text("data_filedir")
    reader: Tree = {"sample_list": path or old_path, "data_filedir": folder}
    if path and old_path:
        message.fault("index_list", 'is the old spelling of "sample_list": keep one')
    elif old_path and folder:  # then the folder is the list's, and the list has its own for the data
        reader = {"sample_list": os.path.join(folder, os.path.basename(old_path)), "data_filedir": ""}
    for key in ("sample_list_per_trainer", "index_list_per_trainer"):
        if message.flag(key):
            reader[Text("sample_list_per_trainer", message.at(key).where)] = True
    return reader


KINDS: dict[str, Callable[[Message], Tree]] = {
    "imagenet": _imagenet,
    "image": _imagenet,
    "hdf5_data_reader": _hdf5_groups,
    "jag_conduit": _jag,
    "hdf5": _hdf5_files,
    "cosmoflow_hdf5": _hdf5_files,
    "numpy": _npy,
    "numpy_npz": _npz,
    "numpy_npz_conduit_reader": _npz_list,
}
