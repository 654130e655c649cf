"""Several files that are decoded for one sample, such as an image and its mask."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from hpcreader.config.formats import array_reader_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.columns import Views
from hpcreader.core.errors import ConfigError, DamagedSample
from hpcreader.core.fields import Field, Fields, Sample
from hpcreader.core.listing import Listing
from hpcreader.formats.arrays.casts import checked_cast
from hpcreader.formats.base import MediaSource
from hpcreader.formats.image.masks import MaskSource
from hpcreader.formats.joined.beside import ArraysBeside
from hpcreader.formats.joined.parts import blaming, column_of, file_fields, parallel_listing

T = TypeVar("T")

ENTRY = "entry"  # kept with the encoded files, so that a fault in decoding can name its file
#: Of a field's keys, those that only an array can honour.
ARRAY_KEYS = {"counts", "select", "exclude", "pack", "span", "shape", "scale", "bias", "transpose", "channels"}


def media_fields(reader: Reader, listing: Listing) -> dict[str, FieldSpec]:
    """Those that are decoded. If there is none, the entries are `data`, as they are without `fields`."""
    specs = file_fields(reader, listing) or {"data": FieldSpec()}
    for name, spec in specs.items():
        keys = sorted(ARRAY_KEYS & spec.model_dump(exclude_defaults=True).keys())
        if keys and not _has_arrays(spec, listing):
            raise field_error(reader, name, f'is decoded, so it takes no "{keys[0]}": use a transform')
    return specs


def _has_arrays(spec: FieldSpec, listing: Listing) -> bool:
    """Whether the field is a further column, of array files."""
    column = column_of(spec, listing)
    return bool(column and array_reader_of(parallel_listing(listing, column).path(0)))


def field_error(reader: Reader, name: str, fault: str) -> ConfigError:
    return ConfigError(f'{reader.where}: field "{name}" {fault}'.removeprefix(": "))


def part_reader(reader: Reader, spec: FieldSpec) -> Reader:
    """For the source of one field."""
    return reader.model_copy(update={"fields": {"data": spec}})


def media_source(kind: Any, reader: Reader, listing: Listing) -> MediaSource:
    specs = media_fields(reader, listing)
    unplaced = [name for name, spec in specs.items() if spec.column is None]
    for name, spec in specs.items():
        if spec.path not in (None, name) and not _has_arrays(spec, listing):
            raise field_error(reader, name, 'has a "path", but only tar shards have several images in a file')
        if name in unplaced and (name != unplaced[0] or ("data" in specs and name != "data")):
            raise field_error(reader, name, 'needs a "column", which names its files')
    sources: dict[str, MediaSource] = {}
    for name, spec in specs.items():
        own = part_reader(reader, spec), parallel_listing(listing, column_of(spec, listing))
        decoder = MaskSource if spec.kind == "mask" else kind
        sources[name] = ArraysBeside(*own, name, spec) if _has_arrays(spec, listing) else decoder(*own)
    if list(specs) == ["data"] and not (specs["data"].dtype or specs["data"].kind):
        return kind(reader, listing)
    return JoinedMedia(reader, listing, specs, sources)


class JoinedMedia(MediaSource):
    """A source's `data` takes the name of its field. Its other arrays, and all its encoded ones, are `field/name`."""

    def __init__(
        self, reader: Reader, listing: Listing, specs: Mapping[str, FieldSpec], sources: Mapping[str, MediaSource]
    ) -> None:
        super().__init__(reader, listing)
        self._specs, self._sources = specs, sources
        self.encoded_fields = {
            f"{name}/{key}": field for name, source in sources.items() for key, field in source.encoded_fields.items()
        } | {ENTRY: Field(np.dtype(np.int64), (1,))}

    @cached_property
    def fields(self) -> Fields:  # type: ignore[override]
        fields: Fields = {}
        for name, source in self._sources.items():
            with blaming(name):
                fields |= _named(name, source.fields)
            if dtype := self._specs[name].dtype:
                fields[name] = replace(fields[name], dtype=np.dtype(dtype))
        return fields

    @cached_property
    def jpeg_array(self) -> str | None:  # type: ignore[override]
        (name, source), *others = self._sources.items()
        return (
            f"{name}/{source.jpeg_array}" if source.jpeg_array and not others and not self._specs[name].dtype else None
        )

    def suits_any_decoder(self, as_loaded: Sample, encoded: Sample) -> bool:
        [(name, source)] = self._sources.items()
        return source.suits_any_decoder(_below(name, as_loaded), _below(name, encoded))

    def load(self, entry: int) -> Sample:
        encoded: Sample = {}
        for name, source in self._sources.items():
            with blaming(name, self._path(name, entry)):
                encoded |= {f"{name}/{key}": array for key, array in source.load(entry).items()}
        return encoded | {ENTRY: np.array([entry])}

    def decode(self, encoded: Sample) -> Sample:
        return self._each(encoded, lambda source, own: source.decode(own))

    def extract(self, encoded: Sample, entry: int, draw: float | None, rows: int | None = None) -> Sample:
        return self._each(encoded, lambda source, own: source.extract(own, entry, draw, rows))

    def cut(self, records: dict[str, Views], ids: np.ndarray, draws: np.ndarray | None) -> dict[str, Views]:
        samples: dict[str, Views] = {}
        for name, source in self._sources.items():
            own = _below(name, records) | ({"data": records[name]} if name in records else {})
            samples |= _named(name, source.cut(own, ids, draws))
        return samples

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    def _path(self, name: str, entry: int) -> str | None:
        return self._sources[name].listing.path(entry)

    def _each(self, encoded: Sample, decode: Callable[[MediaSource, Sample], Sample]) -> Sample:
        sample: Sample = {}
        entry = encoded[ENTRY].item()
        for name in sorted(self._sources, key=lambda name: self._specs[name].kind == "mask"):
            own, spec = _below(name, encoded), self._specs[name]
            with blaming(name, self._path(name, entry)):
                sample |= _named(name, decode(self._sources[name], own))
                if spec.kind == "mask":
                    self._check_mask(sample[name].shape, sample)
                elif spec.dtype:
                    sample[name] = checked_cast(sample[name], np.dtype(spec.dtype), name)
            encoded |= {f"{name}/{key}": array for key, array in own.items()}
        return {name: sample[name] for name in self.fields}

    def _check_mask(self, size: tuple[int, ...], sample: Sample) -> None:
        sizes = {name: sample[name].shape[-2:] for name, field in self.fields.items() if field.kind == "image"}
        if sizes and size not in sizes.values():
            name, (height, width) = next(iter(sizes.items()))
            raise DamagedSample(
                f'the mask is {size[0]} x {size[1]}, but field "{name}" is {height} x {width}: they must be of one size'
            )


def _named(field: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {field if key == "data" else f"{field}/{key}": array for key, array in arrays.items()}


def _below(field: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {key.removeprefix(f"{field}/"): array for key, array in arrays.items() if key.startswith(f"{field}/")}
