"""Reads the JSON that describes a group or an array, and what xarray means by it."""

import base64
import json
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hpcreader.core.errors import DataError
from hpcreader.core.stamps import Stamp

Json = dict[str, Any]
XARRAY_DIMENSIONS = "_ARRAY_DIMENSIONS"


@dataclass(frozen=True)
class Node:
    """Describes a group or an array."""

    file: str  # that has its metadata
    stamp: Stamp
    metadata: Json
    attributes: Json

    @property
    def version(self) -> int:
        return 3 if self.file.endswith(".json") else 2

    @property
    def is_array(self) -> bool:
        return self.file.endswith(".zarray") or self.metadata.get("node_type") == "array"

    @property
    def dimensions(self) -> tuple[str, ...]:
        names = self.metadata.get("dimension_names") or self.attributes.get(XARRAY_DIMENSIONS) or ()
        return tuple(str(name or "") for name in names)

    def cf_attributes(self) -> Json:
        """Zarr's fill value marks no cell as missing, except that xarray keeps `_FillValue` there in version 2."""
        fill = self.attributes.get("_FillValue")
        if self.version == 2 and XARRAY_DIMENSIONS in self.attributes and self.metadata.get("fill_value") is not None:
            fill = self.metadata["fill_value"]
        elif isinstance(fill, str):
            with suppress(ValueError, struct.error):  # xarray's way to write a float, as JSON has no NaN
                (fill,) = struct.unpack("<d", base64.b64decode(fill, validate=True))
        return self.attributes | {"_FillValue": fill}


def read_node(folder: str) -> Node | None:
    """Return None if the folder is neither a group nor an array."""
    for name in ("zarr.json", ".zarray", ".zgroup"):
        if found := _read_json(path := os.path.join(folder, name)):
            stamp, metadata = found
            if name == "zarr.json":
                return Node(path, stamp, metadata, metadata.get("attributes") or {})
            attributes = _read_json(os.path.join(folder, ".zattrs"))
            return Node(path, stamp, metadata, attributes[1] if attributes else {})
    return None


def _read_json(path: str) -> tuple[Stamp, Json] | None:
    try:
        with open(path, "rb") as file:
            stamp, content = Stamp.of(os.fstat(file.fileno())), json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise DataError(f"{path} is truncated or damaged: {error}") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} is damaged: it holds no JSON object")
    return stamp, content
