"""The fields that one step works on, and what is known of their numbers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.core.errors import ConfigError, unknown
from hpcreader.core.fields import BOX_KINDS, PIXEL_TYPES, Field, Fields, Sample
from hpcreader.kernels.plan import ColumnPlan, Each
from hpcreader.transforms.samples import Samples, require, size_of


@dataclass(frozen=True)
class Values:
    """What earlier steps have made of a field's numbers."""

    peak: float | None = None  # full brightness; None if they are not known to be pixels from 0 to some peak
    whole: bool = False  # the pixels are still integers
    bgr: bool = False
    channels_first: bool = False  # the config says so, whatever the shape suggests
    largest: float = 0  # of pixels that a `call` returned as floats, and may or may not have scaled
    assumed_unit: bool = False  # `normalize` took floats of no known scale to suit means and stddevs within 0..1
    mask: bool = False
    table: bool = False  # its channels are its columns
    chosen_channels: tuple[int, tuple[int, ...]] | None = None  # as a `Field` has them

    @classmethod
    def of(cls, field: Field) -> "Values":
        known = cls(
            channels_first=field.channels_first,
            mask=field.kind == "mask",
            table=field.is_table,
            chosen_channels=field.chosen_channels,
        )
        is_pixels = field.dtype in PIXEL_TYPES and not known.mask
        return replace(known, peak=float(np.iinfo(field.dtype).max), whole=True) if is_pixels else known

    def rescaled(self, peak: float | None = None) -> "Values":
        return replace(self, peak=peak, whole=False, largest=0, assumed_unit=False)

    def after_call(self, field: Field, largest: float) -> "Values":
        """Of what was known, only what concerns the channels is assumed to last."""
        were_pixels = self.peak is not None or self.largest > 0
        channels = {name: getattr(self, name) for name in ("bgr", "channels_first", "chosen_channels")}
        return replace(Values.of(field), largest=largest * were_pixels, **channels)


@dataclass(frozen=True)
class Targets:
    names: tuple[str, ...]
    values: tuple[Values, ...]  # one for each name
    boxes: str | None = None

    @classmethod
    def among(cls, fields: Fields, chosen: Sequence[str] | None, values: dict[str, Values]) -> "Targets":
        names = tuple(dict.fromkeys(chosen or default_names(fields)))
        if not names:
            raise ConfigError(f'no field is named "data": say with `fields:` which of {", ".join(fields)} to transform')
        for name in names:
            if name not in fields:
                raise ConfigError(unknown("field", name, fields))
            if fields[name].kind in BOX_KINDS or fields[name].dtype.kind not in "biuf":
                raise ConfigError(f'field "{name}" holds no pixels or real numbers to transform')
        known = tuple(values.get(name) or Values.of(fields[name]) for name in names)
        return cls(names, known, next(iter(of_kind(fields, "boxes")), None))

    def within(self, present: Collection[str]) -> "Targets":
        """Of a sample's fields, only those that need the same records are planned together."""
        kept = [k for k, name in enumerate(self.names) if name in present]
        if len(kept) == len(self.names):
            return self
        return Targets(tuple(self.names[k] for k in kept), tuple(self.values[k] for k in kept), self.boxes)

    def map(self, sample: Sample, change: Callable[[np.ndarray], np.ndarray]) -> Sample:
        return sample | {name: change(sample[name]) for name in self.names}

    def plan(self, samples: Samples, change: Callable[[ColumnPlan, Values], ColumnPlan]) -> Samples:
        pairs = zip(self.names, self.values, strict=True)
        return samples.with_plans({name: change(samples.plans[name], values) for name, values in pairs})

    def size(self, samples: Samples, axes: int = 2) -> tuple[Each, ...]:
        """The lengths of the last axes, which all the fields share."""
        sizes = {name: samples.plans[name].shape[-axes:] for name in self.names}
        size, sound = sizes[self.names[0]], True
        for other in sizes.values():
            for length, others in zip(size, other, strict=True):
                sound = sound & (others == length) & (others > 0)
        fault = "its fields must be of one size and not empty, but they are"
        require(sound, lambda i: f"{fault} { {name: size_of(each, i) for name, each in sizes.items()} }")
        return size


def along_channels(numbers: Sequence[float] | np.ndarray, ndim: int, table: bool = False) -> np.ndarray:
    """One number, or one a channel, shaped to broadcast against a sample."""
    return np.reshape(numbers, (1, -1) if table else (-1, *[1] * (ndim - 1))[:ndim])


def of_kind(fields: Fields, *kinds: str) -> list[str]:
    return [name for name, field in fields.items() if field.kind in kinds]


def default_names(fields: Fields) -> list[str]:
    """The fields that a step works on unless it names others. There are none if that is not clear."""
    others = [name for name, field in fields.items() if name != "label" and field.kind != "mask"] or list(fields)
    return of_kind(fields, "image", "clip") or (["data"] if "data" in fields else others if len(others) == 1 else [])
