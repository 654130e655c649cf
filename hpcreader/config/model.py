"""The config, frozen and typed. Paths are absolute by the time that they are here, bar `spill_dir`."""

import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    field_validator,
)
from pydantic_core import to_jsonable_python

from hpcreader.config.indices import Index

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
#: The roles that can be carved out of a reader, and the key that asks for each.
SPLITS = {"validate": "validation_fraction", "tournament": "tournament_fraction"}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class FieldSpec(Section):
    """Where a field's values are, and what is done to them, in the order of these keys."""

    path: str | None = None  # a dataset or an .npz key; "table/x" is a compound's member; "g/*" is each child of g
    file: str | None = None  # a static field: the same array of this file in every sample
    column: int | str | tuple[int | str, ...] | None = None  # of the list or the label file
    counts: str | None = None  # the array holds all samples end to end, and this one says how many rows each has
    select: tuple[Index, ...] | None = None  # for each leading axis of a row
    exclude: tuple[str, ...] = ()  # glob patterns for children that "g/*" leaves out
    pack: tuple["FieldSpec", ...] = ()  # in place of a path: these, flattened and joined
    span: tuple[int | None, int | None] | None = None  # keep [start:stop] of the flattened values
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # one axis may be -1
    scale: float | tuple[float, ...] | None = None  # a list runs along the last axis
    bias: float | tuple[float, ...] | None = None
    transpose: tuple[int, ...] | None = None
    channels: Literal["first", "last"] | None = None  # "last" moves them first
    kind: Literal["mask", "class"] | None = None

    # How the rows that are held make a sample, and samples a batch.
    offsets: Index | None = None  # from a window's anchor
    collate: Literal["concat"] | None = None
    index_into: str | None = None

    @field_validator("dtype")
    @classmethod
    def _numeric(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if name not in np.sctypeDict or np.dtype(name).kind not in "biufc":
            raise ValueError("should be a NumPy number type, such as float32, int64 or uint8")
        return np.dtype(name).name

    @field_validator("shape")
    @classmethod
    def _one_free_axis(cls, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape and [length for length in shape if length < 1] not in ([], [-1]):
            raise ValueError("should be positive lengths, of which one may be -1")
        return shape

    @field_validator("transpose")
    @classmethod
    def _permutation(cls, axes: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if axes and sorted(axes) != list(range(len(axes))):
            raise ValueError("should name each axis of a sample once, counting from 0")
        return axes


class TransformSpec(Section):
    """A transform as written. The transforms package checks its name and arguments."""

    name: str
    args: dict[str, Any] = Field(default_factory=dict)
    where: str = ""  # "file:line", for messages

    @field_serializer("args", when_used="json")
    def _as_json(self, args: dict[str, Any]) -> Any:
        return to_jsonable_python(args, fallback=_describe)


def _describe(value: Any) -> Any:
    """What JSON can say of an object in a dict config: a function becomes the name that imports it."""
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__qualname__}>"


class Window(Section):
    """How anchors are chosen among the rows, for `sample: window`."""

    every: PositiveInt = 1
    across_files: bool = False
    axis: Annotated[int, Field(ge=0, le=1)] = 0
    time: str | None = None  # a variable with a date or a number for each row
    step: str | None = None  # its spacing
    range: tuple[str | None, str | None] | None = None  # None is an open end

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @field_validator("range", mode="before")
    @classmethod
    def _dates_as_text(cls, ends: Any) -> Any:
        if ends is not None and not (isinstance(ends, list | tuple) and len(ends) == 2):
            raise ValueError("should be [from, to], with null for an open end")
        return ends and [None if end is None else str(end) for end in ends]


class Shard(Section):
    """The tiles of a sample, one for each rank of a replica."""

    grid: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)] = (1,)
    sizes: tuple[tuple[PositiveInt, ...], ...] | None = None  # for each of those axes, each tile's length
    fields: tuple[str, ...] | None = None


class Stored(Section):
    """What a row of a file with no header is."""

    dtype: str = ""
    shape: tuple[PositiveInt, ...] = ()
    offset: NonNegativeInt = 0


class BatchBudget(Section):
    """Steps of packs, each with at most `max` rows of `field`."""

    field: str = ""
    max: PositiveInt = 1
    packs_per_step: PositiveInt = 1


class Reader(Section):
    name: str  # one of FORMATS, or "dataset"
    role: str = "train"
    where: str = ""  # "file:line", for messages
    shuffle: bool = False  # the loader makes it true for train
    mini_batch_size: PositiveInt | None = None  # the loader copies down whichever the top level has
    batch_size_per_rank: PositiveInt | None = None
    batch_budget: BatchBudget | None = None
    last_batch: Literal["short", "drop", "pad"] | None = None

    sample_list: str | None = None
    data_filename: str | None = None
    data_filedir: str | None = None
    data_file_pattern: str | None = None  # with data_filedir, in place of a list: the sorted glob
    label_filename: str | None = None
    label_prefix: str | None = None
    num_labels: PositiveInt | None = None

    fraction_of_data_to_use: Fraction | None = None
    absolute_sample_count: PositiveInt | None = None
    validation_fraction: Fraction = 0
    tournament_fraction: Fraction = 0
    split_seed: Seed | None = 0  # None keeps list order: a subset is the head, and splits are its tail
    split_by: Literal["sample", "file"] = "sample"  # the loader makes it file for video
    shares_samples: bool = False  # its held-out roles may have samples that train has
    max_bad_samples: NonNegativeInt = 0

    samples_per_epoch: PositiveInt | None = None
    weights: Literal["balanced"] | dict[str, str] | None = None  # a share for each class, or else {"field": name}
    mix: tuple["Reader", ...] = ()  # its parts, each a whole reader
    weight: Annotated[float, Field(ge=0)] | None = None  # of a part
    exclude: str | tuple[str, ...] = ()  # a file of names, or the names

    sample: Literal["row", "file", "group", "window"] | None = None
    window: Window = Field(default_factory=Window)
    shard: Shard | None = None
    stored: Stored | None = None
    fields: dict[str, FieldSpec] | None = None
    unpack: bool = True

    pixels: Literal["rgb8", "stored"] | None = None  # None is rgb8, but refuses an image whose content that destroys
    new_length: PositiveInt = 16
    frame_stride: PositiveInt = 1
    short_clip: Literal["error", "loop"] = "error"
    label_map_file: str | None = None

    transforms: tuple[TransformSpec, ...] = ()
    validation_transforms: tuple[TransformSpec, ...] | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _as_text(cls, weights: Any) -> Any:
        if weights is None:
            return None
        if isinstance(weights, dict):
            return {str(name): str(share) for name, share in weights.items()}
        if str(weights).lower() != "balanced":
            raise ValueError("should be balanced, a mapping from each class to its share, or {field: NAME}")
        return "balanced"

    @property
    def parts(self) -> tuple["Reader", ...]:
        return self.mix or (self,)

    @property
    def splits(self) -> dict[str, float]:
        """The roles that are carved out of this reader, and their fractions."""
        return {
            role: share for role, key in SPLITS.items() if (share := max(getattr(part, key) for part in self.parts))
        }


class DataStore(Section):
    exchange: Literal["auto", "allgather", "direct"] = "auto"
    max_mem: ByteSize | None = None
    spill_dir: str | None = None  # its variables expand on each node
    hold: Literal["auto", "encoded", "decoded"] = "auto"
    copies: Literal[1, "node"] = 1
    decode: Literal["cpu", "gpu"] = "cpu"
    preload: Literal["whole", "background"] = "whole"

    @field_validator("max_mem", mode="before")
    @classmethod
    def _slurm_units(cls, size: Any) -> Any:
        """Slurm's `200G` is 200 GiB."""
        if not isinstance(size, str):
            return size
        if not re.fullmatch(r"\d{1,20}(\.\d+)? ?([kmgtp]i?b|[kmgtpb])?", size, re.IGNORECASE):
            raise ValueError("should be a size, such as 200GiB")
        return f"{size}iB" if size[-1].lower() in "kmgtp" else size

    @field_validator("copies", mode="before")
    @classmethod
    def _one(cls, copies: Any) -> Any:
        return 1 if copies == "1" else copies


class Config(Section):
    """What stands under `data_reader`."""

    reader: tuple[Reader, ...]
    seed: Seed = 0
    last_batch: Literal["short", "drop", "pad"] | None = None  # for shuffled roles whose reader has none
    device: str = "auto"
    threads: PositiveInt | None = None
    ranks_per_replica: PositiveInt = 1
    stall_timeout: PositiveFloat = 600
    run_record: str | None = None  # where rank 0 saves the run record
    data_store: DataStore = Field(default_factory=DataStore)

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|(cuda|xpu)(:[0-9]+)?", device):
            raise ValueError("should be auto, cpu, cuda or cuda:N, or for an Intel GPU xpu or xpu:N")
        return device
