"""The keyword arguments of `hpcreader.cache` as a config."""

from collections.abc import Mapping
from typing import Any

from hpcreader.config import keys
from hpcreader.core.errors import ConfigError


def config_of(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    store = {key: settings.pop(key) for key in keys.STORE_KEYS & settings.keys()} | settings.pop("data_store", {})
    if str(store.get("hold")).lower() == "encoded":
        raise ConfigError(
            'hpcreader.cache holds items as the data set returns them, so it cannot honour "hold: encoded": '
            "remove that, or give the files to the image or video reader"
        )
    reader = {key: settings.pop(key) for key in (keys.READER_KEYS - keys.TOP_KEYS | {"last_batch"}) & settings.keys()}
    return settings | {"reader": [reader | {"name": "dataset"}], "data_store": store}
