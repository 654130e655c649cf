"""A list of transforms as written. Their arguments are only typed here; the transforms package checks them."""

import os
import re
from typing import Any

from hpcreader.config.model import TransformSpec
from hpcreader.config.paths import resolve_path
from hpcreader.syntax.tree import Faults, Text
from hpcreader.syntax.validate import show

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?\Z")


FILE_ARGUMENTS, TAKE_FILES = ("mean_file", "means", "stddevs"), ("normalize", "subtract_mean")


def names_a_file(key: str, value: object) -> bool:
    """LBANN writes a list of numbers as one string, so text is a file's name only if it is not that."""
    if not isinstance(value, str | os.PathLike):
        return False
    return key == "mean_file" or not all(
        _INTEGER.fullmatch(word) or FLOAT.fullmatch(word) for word in str(value).split()
    )


def transform_specs(transforms: object, at: str, faults: Faults) -> list[TransformSpec]:
    if not isinstance(transforms, list):
        faults.add(at, f'"{at}" should be a list: start each transform with "- "')
        return []
    specs = []
    for item in transforms:
        entry = {item: None} if isinstance(item, Text) else item
        if not isinstance(entry, dict) or len(entry) != 1:
            faults.add(item or at, f"a transform is one name with its arguments indented under it, not {show(item)}")
            continue
        [(name, args)] = entry.items()
        if not isinstance(args, dict | None):
            faults.add(name, f'the arguments of "{name}" should be a mapping of names to values, not {show(args)}')
            continue
        values = _typed(args or {})
        for key in FILE_ARGUMENTS:
            if args and str(name) in TAKE_FILES and names_a_file(key, args.get(key)):
                with faults.catching(name):
                    values[key] = resolve_path(args[key])
        specs.append(TransformSpec(name=str(name), args=values, where=name.where))
    return specs


def _typed(value: Any) -> Any:
    """Numbers and booleans where they are beyond doubt, and text otherwise."""
    if type(value) is dict:
        return {str(key) if isinstance(key, Text) else key: _typed(item) for key, item in value.items()}
    if type(value) is list:
        return [_typed(item) for item in value]
    if not isinstance(value, Text):
        return value
    if not value.quoted:
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if _INTEGER.fullmatch(value):
            return int(value)
        if FLOAT.fullmatch(value):
            return float(value)
    return str(value)
