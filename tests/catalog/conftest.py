from dataclasses import replace

import pytest

from hpcreader.catalog.lists import read_labels, read_listing
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog


@pytest.fixture(scope="session")
def load_in():
    """Write `text` as list.txt and `labels` as labels.txt, and load them with no data file."""

    def load(folder, text, name="image", labels=None, starts=None, **keys):
        for file, key, content in ("list.txt", "sample_list", text), ("labels.txt", "label_filename", labels):
            if content is not None:
                (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
                keys.setdefault(key, str(folder / file))
        reader = Reader(name=name, **keys)
        listing = read_listing(reader)
        members = listing.members
        catalog = Catalog(listing, {}, starts)
        if members and not members.exclude:
            catalog = Catalog(listing, {}, members.starts, members.names)
        return replace(catalog, labels=read_labels(reader, catalog))

    return load


@pytest.fixture
def load(load_in, tmp_path):
    return lambda *args, **keys: load_in(tmp_path, *args, **keys)
