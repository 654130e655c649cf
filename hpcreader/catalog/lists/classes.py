"""One numbering of each field's classes for all of a config's readers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpcreader.catalog.lists.cells import sorted_classes
from hpcreader.catalog.lists.faults import config_error
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog


def number_classes_together(readers: Sequence[Reader], catalogs: Sequence[Catalog]) -> list[Catalog]:
    """Each reader's catalog, with its `kind: class` fields numbered by the sorted words of all the readers.

    It opens no file and is not collective. A catalog that needs no change is returned itself.
    """
    result = list(catalogs)
    for name in dict.fromkeys(name for catalog in catalogs for name in catalog.classes):
        having = [k for k, catalog in enumerate(catalogs) if name in catalog.classes]
        lists = " and ".join(dict.fromkeys(catalogs[k].listing.origin for k in having))
        words = sorted_classes((w for k in having for w in catalogs[k].classes[name]), f'{lists}: field "{name}"')
        for k in having:
            result[k] = _renumbered(readers[k], result[k], name, words)
    return result


def _renumbered(reader: Reader, catalog: Catalog, name: str, words: list[str]) -> Catalog:
    if name == "label" and reader.num_labels and len(words) > reader.num_labels:
        raise config_error(reader, f'field "label" has {len(words):,} classes, but num_labels is {reader.num_labels}')
    if catalog.classes[name] == words:
        return catalog
    old = catalog.values.get(name, catalog.labels)
    assert old is not None
    number_of = {word: number for number, word in enumerate(words)}
    numbers = np.array([number_of[word] for word in catalog.classes[name]])
    if (numbers.astype(old.dtype) != numbers).any():
        raise config_error(reader, f'field "{name}" has {len(words):,} classes, which {old.dtype} cannot number')
    new = numbers.astype(old.dtype)[old.astype(np.int64, copy=False)]
    catalog = replace(catalog, classes=catalog.classes | {name: words})
    return (
        replace(catalog, values=catalog.values | {name: new})
        if name in catalog.values
        else replace(catalog, labels=new)
    )
