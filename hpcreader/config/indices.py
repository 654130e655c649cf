"""Indices as a config writes them: a number, a list of numbers, or a slice as text."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

_SLICE = re.compile(r"([-+]?\d{1,18})?:([-+]?\d{1,18})?(?::([-+]?[1-9]\d{0,17})?)?")
_NUMBER = re.compile(r"[-+]?\d{1,18}")


def _checked(value: Any) -> Any:
    if isinstance(value, slice | range):
        value = ":".join("" if end is None else str(end) for end in (value.start, value.stop, value.step))
    if isinstance(value, str) and _SLICE.fullmatch(text := value.replace(" ", "")):
        return text
    several = isinstance(value, list | tuple)
    numbers = [str(number).strip() for number in (value if several else [value])]
    if not numbers or not all(map(_NUMBER.fullmatch, numbers)):
        raise ValueError('should have whole numbers, lists of them, or slices such as "0:720"')
    return tuple(map(int, numbers)) if several else int(numbers[0])


Index = Annotated[int | tuple[int, ...] | str, BeforeValidator(_checked)]


def as_index(index: int | tuple[int, ...] | str) -> int | tuple[int, ...] | slice:
    return slice(*(int(end) if end else None for end in index.split(":"))) if isinstance(index, str) else index
