"""All that the config, the lists and the commands know of each format. No other code asks a reader's name.

A source is named and not imported, so a job loads only its own format's libraries.
"""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError, users_own

#: A line of a list: `path [label]`; that, or several paths; `path [[start] label]`; `path [annotation]`.
Grammar = Literal["named", "paths", "clip", "annotated"]


@dataclass(frozen=True)
class Format:
    source: str  # "module:Class"
    keys: Set[str]  # those that it takes beyond the keys of every reader
    suffixes: tuple[str, ...] = ()  # of its files or folders, in lower case
    samples: tuple[str, ...] = ("row", "file", "window")  # what the key "sample" may be, if it takes that key
    grammar: Grammar | None = "named"  # None if it has no files
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of the model's
    check: Callable[[Reader], Iterable[tuple[str, str]]] = lambda reader: ()  # each faulty key, and the message
    lister: str | None = None  # "module:function" that makes its listing, given the reader and the usual way to
    takes_archives: bool = False  # its list may name tar shards of its files
    folder_marks: tuple[str, ...] = ()  # if an entry is a folder, the files by which one is known under any name
    label_names: tuple[str, ...] = ()  # fields that may have the class of a sample with no `label`

    @property
    def holds_arrays(self) -> bool:
        """Whether its files must be opened to count their samples."""
        return "sample" in self.keys

    @property
    def describes_itself(self) -> bool:
        """Whether its files are arrays that say their own types and shapes."""
        return self.holds_arrays and "stored" not in self.keys


def _needs_a_row_type(reader: Reader) -> Iterator[tuple[str, str]]:
    if not reader.stored or not reader.stored.dtype:
        yield "name", 'the raw reader must be told what a row is, as in stored: {dtype: "<u2", shape: []}'


#: Tar shards. The compressed ones are known so that they can be refused by name.
ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
SCHEMAS = ("data_schema_filename", "experiment_schema_filename")
METADATA = "data_set_metadata_filename"
LABEL_KEYS = {"label_filename", "label_prefix"}
ARRAY_KEYS = LABEL_KEYS | {"sample", "fields", "window"}

#: Where no config names the reader, a file is for the first one that has its suffix.
FORMATS = {
    "image": Format(
        "hpcreader.formats.image:ImageSource",
        LABEL_KEYS | {"pixels", "fields"},
        (
            ".jpg",
            ".jpeg",
            ".png",
            ".bmp",
            ".gif",
            ".tif",
            ".tiff",
            ".webp",
            ".ppm",
            ".pgm",
            ".pnm",
            ".pbm",
            ".jp2",
            ".j2k",
            ".btf",
            ".avif",
            *ARCHIVES,
        ),
        takes_archives=True,
    ),
    "hdf5": Format(
        "hpcreader.formats.hdf5:Hdf5Source",
        ARRAY_KEYS | {"unpack", *SCHEMAS, METADATA},
        (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".mat"),
        samples=("row", "file", "group", "window"),
    ),
    "netcdf": Format(
        "hpcreader.formats.netcdf:NetcdfSource",
        ARRAY_KEYS | {"unpack"},
        (".nc", ".nc4", ".nc3", ".cdf"),
        samples=("row", "file", "group", "window"),
    ),
    "zarr": Format(
        "hpcreader.formats.zarr:ZarrSource",
        ARRAY_KEYS | {"unpack"},
        (".zarr",),
        folder_marks=("zarr.json", ".zgroup", ".zarray"),
        samples=("row", "file", "group", "window"),
    ),
    "raw": Format(
        "hpcreader.formats.raw:RawSource", ARRAY_KEYS | {"stored"}, (".bin", ".raw"), check=_needs_a_row_type
    ),
    "nifti": Format(
        "hpcreader.formats.nifti:NiftiSource", ARRAY_KEYS, (".nii", ".nii.gz"), defaults={"sample": "file"}
    ),
    "numpy": Format("hpcreader.formats.numpy_files:NumpySource", ARRAY_KEYS, (".npy", ".npz")),
    "video": Format(
        "hpcreader.formats.video:VideoSource",
        LABEL_KEYS | {"pixels", "new_length", "frame_stride", "short_clip"},
        (".avi", ".mp4", ".m4v", ".mkv", ".mov", ".webm", ".mpg", ".mpeg"),
        grammar="clip",
        defaults={"split_by": "file"},
    ),
    "detection": Format(
        "hpcreader.formats.detection:DetectionSource",
        {"label_filename", "label_map_file", "pixels"},
        grammar="annotated",
        lister="hpcreader.formats.detection.listing:list_samples",
    ),
}
# To Caffe and LBANN, a space between two paths is as good as a new line.
FORMATS["caffe_hdf5"] = replace(FORMATS["hdf5"], grammar="paths")
FORMATS["lbann_numpy"] = replace(FORMATS["numpy"], grammar="paths")

_OTHER_NAMES = {"imagenet": "image"}
#: hpcreader.cache's. The second part of an (input, target) pair is the field "1".
_UNLISTED = {
    "dataset": Format("hpcreader.formats.dataset:DatasetSource", set(), grammar=None, label_names=("1", "y", "labels"))
}


def reader_name(written: str) -> str | None:
    """The name as `format_of` takes it, or None if there is no such reader."""
    if ":" in written:
        _users_format(written)
        return str(written)
    name = _OTHER_NAMES.get(written.lower(), written.lower())
    return name if name in FORMATS or name in _UNLISTED else None


def format_of(name: str) -> Format:
    return _users_format(name) if ":" in name else FORMATS.get(name) or _UNLISTED[name]


def _users_format(name: str) -> Format:
    """Of `package.module:Class`. It takes the keys of all the formats of its kind."""
    source = users_own(name)

    def is_a(base: str) -> bool:
        return isinstance(source, type) and issubclass(source, pkgutil.resolve_name(f"hpcreader.formats.base:{base}"))

    if not (is_a("ArraySource") or is_a("MediaSource")):
        raise ConfigError(
            f'the reader "{name}" should be a subclass of ArraySource or MediaSource, of hpcreader.extend'
        )
    if missing := sorted(source.__abstractmethods__):
        raise ConfigError(f'the reader "{name}" needs to define {" and ".join(missing)}')
    if is_a("MediaSource"):
        return Format(name, LABEL_KEYS | {"fields", "pixels"})
    return Format(name, ARRAY_KEYS | {"unpack", "stored"}, samples=("row", "file", "group", "window"))


def array_reader_of(path: str) -> str | None:
    """The reader that an array file's suffix calls for. There is none for raw files, which must be described."""
    name, able = path.lower().rstrip("/"), (item for item in FORMATS.items() if item[1].describes_itself)
    return next((reader for reader, kind in able if name.endswith(kind.suffixes)), None)


def data_suffixes(*, only_arrays: bool = False) -> tuple[str, ...]:
    """Those of all the formats."""
    formats = [kind for kind in FORMATS.values() if kind.holds_arrays or not only_arrays]
    return tuple(dict.fromkeys(suffix for kind in formats for suffix in kind.suffixes))
