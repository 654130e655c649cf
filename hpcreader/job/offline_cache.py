"""The samples of an `hpcreader.cache` job, outside that job."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hpcreader.catalog.lists import fingerprint
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, StateError
from hpcreader.core.fields import Field
from hpcreader.core.listing import Listing
from hpcreader.formats.dataset import DatasetSource
from hpcreader.formats.dataset.source import listing_of
from hpcreader.job.run_record import Record

GIVE_IT = "give it as dataset=, or to the command as --dataset package.module:name"


@dataclass(frozen=True)
class ItemListing(Listing):
    source: DatasetSource | None = None


def source_in(catalog: Catalog) -> DatasetSource | None:
    return catalog.listing.source if isinstance(catalog.listing, ItemListing) else None


def fitting(catalog: Catalog, ids: np.ndarray) -> Catalog:
    """With fields that hold these samples too, if it is a data set's."""
    _require_dataset(catalog, "its samples come from")
    if not (source := source_in(catalog)):
        return catalog
    fields = source.fields_with(ids.tolist())
    known = source.layout.marked({name: catalog.fields.get(name, field) for name, field in fields.items()})
    return replace(catalog, fields=source.widths.union(known, fields))


def _require_dataset(catalog: Catalog, need: str) -> None:
    if isinstance(catalog.listing, ItemListing) and not catalog.listing.source:
        raise ConfigError(f"this is an hpcreader.cache job, and {need} its data set: {GIVE_IT}")


def catalog_of_items(reader: Reader, dataset: Any, described: Record | None) -> Catalog:
    """`described` is from the run record. With that and no data set, the samples are called `dataset:0` and so on."""
    if reader.name != "dataset":
        raise ConfigError(f"{reader.where}: only a job of hpcreader.cache has a data set, and this is none")
    source = None if dataset is None else DatasetSource(reader, dataset)
    listing = ItemListing(**vars(source.listing if source else listing_of("dataset")), source=source)
    count = len(dataset) if source else described["samples"] if described else 0
    catalog = Catalog(listing, {}, np.array([0, count]), exact=False)
    if not described or reader.batch_budget or reader.weights:
        _require_dataset(catalog, "its order depends on")
    if not source:
        return catalog
    source.items.stop_watching()
    if not described:
        return replace(catalog, fields=source.fields_with(range(count if reader.batch_budget or reader.weights else 0)))
    if fingerprint(catalog) != described["fingerprint"]:
        raise StateError(
            f"this {source.name} of {count:,} items is not the run's data set, which had {described['samples']:,}, "
            "or was of another class"
        )
    fields = {name: Field(np.dtype(facts[0]), tuple(facts[1])) for name, facts in described["fields"].items()}
    source.learn(set(), set(fields))
    if (found := source.fields_with(())).keys() != fields.keys():
        raise StateError(f"the run's items had the parts {sorted(fields)}, but these have {sorted(found)}")
    return replace(catalog, fields=source.layout.marked(fields))
