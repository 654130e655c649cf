"""Every reader's name. Its source is named and not imported, so a job loads only its own format's libraries."""

from typing import NamedTuple


class Format(NamedTuple):
    source: str  # "module:Class"
    keys: set[str]  # those that it takes beyond the keys of every reader with a list


LABEL_KEYS = {"label_filename", "label_prefix"}
ARRAY_KEYS = LABEL_KEYS | {"sample", "fields"}
SCHEMAS = ("data_schema_filename", "experiment_schema_filename")
METADATA = "data_set_metadata_filename"

FORMATS = {
    "image": Format("hpcreader.formats.image:ImageSource", LABEL_KEYS),
    "hdf5": Format("hpcreader.formats.hdf5:Hdf5Source", ARRAY_KEYS | {"unpack", *SCHEMAS, METADATA}),
    "numpy": Format("hpcreader.formats.numpy_files:NumpySource", ARRAY_KEYS),
    "video": Format("hpcreader.formats.video:VideoSource", LABEL_KEYS | {"new_length", "frame_stride", "short_clip"}),
    "detection": Format("hpcreader.formats.detection:DetectionSource", {"label_map_file"}),
}


def holds_arrays(name: str) -> bool:
    """Whether this reader's files must be opened to count their samples."""
    return name in FORMATS and "sample" in FORMATS[name].keys
