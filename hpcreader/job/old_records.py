"""The config of a run record of version 1, restated so that it means today what it meant to that run."""

from typing import Any

from hpcreader.config.formats import format_of
from hpcreader.job.run_record import Record, fields_of
from hpcreader.transforms.table import TRANSFORMS, transform_class
from hpcreader.transforms.targets import default_names

#: Any list of arrays could have several paths on a line.
OLD_GRAMMARS = {"hdf5": "caffe_hdf5", "numpy": "lbann_numpy"}


def restated(reader: Record, described: Record) -> Record:
    """What is now refused as ambiguous gets the answer that the run assumed."""
    kind, pictures = format_of(reader["name"]), default_names(fields_of(described))
    reader = reader | {"name": OLD_GRAMMARS.get(reader["name"], reader["name"])}
    if "pixels" in kind.keys:
        reader["pixels"] = "rgb8"
    if kind.holds_arrays:
        reader.pop("num_labels", None)  # which was not checked against a field
    for key in "transforms", "validation_transforms":
        if reader.get(key):
            reader[key] = _restated_steps(reader[key], pictures)
    return reader


def _restated_steps(steps: list[Record | str], pictures: list[str]) -> list[Record]:
    assumed: dict[str, Any] = {"masks": [], "channels": "first"} | ({"fields": pictures} if pictures else {})
    result = []
    for step in steps:
        [(name, given)] = ({step: Record()} if isinstance(step, str) else step).items()
        if name == "call":
            assumed.pop("fields", None)  # it may have renamed them
        takes = transform_class(name).model_fields if name in TRANSFORMS else ()
        result.append({name: {key: value for key, value in assumed.items() if key in takes} | given})
    return result
