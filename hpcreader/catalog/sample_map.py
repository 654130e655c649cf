"""Which records a sample needs. The fields that need the same ones are a strand, and are fetched together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.windows import offsets_of, trajectory_edges
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Fields

OF_BATCHES = {"offsets": None, "collate": None, "index_into": None}  # keys that say nothing of what is held


@dataclass(frozen=True)
class Strand:
    """What is asked for is an item: one for each sample, or one for each row of a window."""

    names: dict[str, str]  # for each of the sample's fields, the field that is held
    offsets: tuple[int, ...] = (0,)

    def items(self, keys: np.ndarray, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The items of these samples, and the row that each has in the result, counted through all windows."""
        if len(self.offsets) == 1:
            return keys, rows
        count, each = len(self.offsets), np.arange(len(self.offsets))
        return (keys[:, None] * count + each).ravel(), None if rows is None else (rows[:, None] * count + each).ravel()

    def keys(self, items: np.ndarray) -> np.ndarray:
        return items if len(self.offsets) == 1 else items // len(self.offsets)

    def records(self, items: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """The record of each item, whose sample has that id."""
        return ids if self.offsets == (0,) else ids + np.take(self.offsets, items % len(self.offsets))


@dataclass(frozen=True)
class TrajectoryStrand(Strand):
    """Arrays with no time axis, whose records are whole trajectories."""

    edges: np.ndarray | None = None  # the trajectories' first rows

    def records(self, items: np.ndarray, ids: np.ndarray) -> np.ndarray:
        assert self.edges is not None
        return self.edges.searchsorted(ids, side="right") - 1


def held_names(reader: Reader) -> dict[str, str]:
    """Fields that differ only in their offsets are held once, under the first one's name."""
    firsts: dict[FieldSpec | str, str] = {}
    specs = {name: spec for name, spec in (reader.fields or {}).items() if not spec.file}
    shared = reader.sample == "window"
    return {n: firsts.setdefault(spec.model_copy(update=OF_BATCHES) if shared else n, n) for n, spec in specs.items()}


def as_held(reader: Reader) -> Reader:
    """The reader as its format is to see it."""
    if not reader.fields:
        return reader
    names = held_names(reader)
    specs = {held: reader.fields[held].model_copy(update=OF_BATCHES) for held in names.values()}
    for name, held in names.items() if reader.window.axis else ():
        if reader.fields[name].offsets is not None:  # which tells that its array has the time axis
            specs[held] = specs[held].model_copy(update={"offsets": 0})
    return reader.model_copy(update={"fields": specs})


def with_free_lengths(reader: Reader, catalog: Catalog) -> Catalog:
    """Indexing sees only one group of a file. A field that is concatenated or budgeted is expected to vary."""
    names, budgeted = held_names(reader), reader.batch_budget and reader.batch_budget.field
    varying = {names.get(name) for name, spec in (reader.fields or {}).items() if spec.collate} | {budgeted}
    freed = {n: replace(f, shape=(None, *f.shape[1:])) for n, f in catalog.fields.items() if n in varying and f.shape}
    return catalog if catalog.exact else replace(catalog, fields=catalog.fields | freed)


def strands_of(reader: Reader, catalog: Catalog, held: Fields) -> Iterator[Strand]:
    """`held` has the fields of the rows, with those that the list gives."""
    specs, names = reader.fields or {}, held_names(reader)
    groups: dict[tuple[int, ...], dict[str, str]] = {}
    for name, source in (names | {name: name for name in held if name not in names}).items():
        if source not in catalog.per_sequence:
            groups.setdefault(tuple(offsets_of(specs.get(name)).tolist()), {})[name] = source
        elif specs and specs[name].offsets is not None:
            raise ConfigError(f'{reader.where}: field "{name}" has offsets, but its array has no time axis')
    yield from (Strand(group, offsets) for offsets, group in groups.items())
    if catalog.per_sequence:
        names = names or {name: name for name in catalog.per_sequence}
        yield TrajectoryStrand(
            {n: source for n, source in names.items() if source in catalog.per_sequence},
            (0,),
            trajectory_edges(catalog),
        )


def sample_fields(reader: Reader, held: Fields) -> Fields:
    """The fields of whole samples, in the config's order. `held` has those of rows, trajectories and static files."""
    specs, names, fields = reader.fields or {}, held_names(reader), {}
    for name in dict.fromkeys([*specs, *(name for name in held if name not in names.values())]):
        field, spec = held[names.get(name, name)], specs.get(name, FieldSpec())
        if spec.offsets is not None and not isinstance(spec.offsets, int):
            if not field.fixed:
                raise ConfigError(
                    f'{reader.where}: field "{name}" is {field}, but a window\'s rows must be of one shape'
                )
            field = field.stacked(len(offsets_of(spec)))
        if spec.collate:
            field = replace(field, concat=True, index_into=spec.index_into)
        fields[name] = replace(field, channels_first=True) if spec.channels or spec.transpose else field
    return fields
