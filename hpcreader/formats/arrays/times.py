"""Reads a time variable: dates become datetime64[us], other numbers float64, and a missing time NaT or NaN."""

import re
from functools import reduce

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.formats.arrays.calendars import REAL, calendar_named, instant
from hpcreader.formats.arrays.cf_encoding import texts
from hpcreader.formats.arrays.recipes import locate
from hpcreader.formats.arrays.tree import Tree

DATES = np.dtype("M8[us]")
NOT_A_TIME = np.datetime64("NaT", "us")
SECOND, MINUTE, HOUR, DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86_400 * 10**6  # in microseconds
_UNITS = {
    r"nanosec(ond)?s?|nsecs?|ns": 1e-3,
    r"microsec(ond)?s?|usecs?|us": 1,
    r"millisec(ond)?s?|msecs?|ms": 1000,
    r"sec(ond)?s?|s": SECOND,
    r"min(ute)?s?": MINUTE,
    r"h(ou)?rs?|h": HOUR,
    r"days?|d": DAY,
    r"weeks?": 7 * DAY,
}


def calendar_of(path: str, tree: Tree) -> str:
    return calendar_named(_text(tree, locate(path, tree)[0], "calendar") or REAL)


def row_times(path: str, tree: Tree, count: int, steps: int | None) -> np.ndarray:
    """Return the time of each of `count` rows. Trajectories of so many `steps` may share their times."""
    try:
        times = _times(path, tree)
    except DataError as error:
        raise type(error)(f'the time "{path}": {error}') from error
    shape = tuple(length for length in times.shape if length != 1)
    rows = (count,) if steps is None else (count // steps, steps)
    if shape not in {tuple(length for length in each if length != 1) for each in (rows, rows[-1:])}:
        wanted = f"{count} rows" if steps is None else f"{rows[0]} trajectories of {steps} steps"
        raise DataError(f'the time "{path}" has the shape {times.shape}, but the fields have {wanted}')
    if times.dtype == DATES and (absent := tree.absent_times()):
        times[np.isin(times, list(map(instant, absent)))] = NOT_A_TIME
    return np.tile(times.ravel(), count // times.size)


def _times(path: str, tree: Tree) -> np.ndarray:
    path, members = locate(path, tree)
    array = tree.array(path)
    assert array is not None
    stored = np.atleast_1d(reduce(lambda values, member: values[member], members, array.take(())))
    if stored.dtype.kind == "M":
        return stored.astype(DATES)
    if stored.dtype.kind == "m":
        return np.where(np.isnat(stored), np.nan, stored.astype(np.int64))
    if stored.dtype.kind in "SUO":
        return _from_text(stored, calendar_of(path, tree))
    if stored.dtype.kind not in "iuf":
        raise DataError(f"it is {stored.dtype}, but should be dates or numbers")

    missing = np.isnan(stored)
    if encoding := tree.encoding(path):
        decoded = encoding.as_floats().decode(stored, path)
        missing = np.isnan(decoded) & (stored != 0)  # Zarr's fill is 0 by default, and that is where times start
        stored = decoded if encoding.scale is not None or encoding.offset is not None else stored
    numbers = np.where(missing, 0, stored).astype(stored.dtype)
    unit, since, start = _text(tree, path, "units").partition(" since ")
    if since and (length := _length(unit.strip().lower(), calendar := calendar_of(path, tree))):
        return np.where(missing, NOT_A_TIME, instant(start, calendar) + _microseconds(numbers, length))
    as_written = numbers.astype(str) if numbers.dtype.kind == "f" and numbers.itemsize < 8 else numbers  # 0.7, not 0.69
    return np.where(missing, np.nan, as_written.astype(np.float64))


def _text(tree: Tree, path: str, name: str) -> str:
    return "".join(texts(tree.attribute(path, name)))


def _length(unit: str, calendar: str) -> float | None:
    """Months and years have no one length in most calendars, so they stay numbers."""
    if calendar == "360_day" and unit in ("month", "months"):
        return 30 * DAY
    return next((length for names, length in _UNITS.items() if re.fullmatch(names, unit)), None)


def _microseconds(numbers: np.ndarray, unit: float) -> np.ndarray:
    if not np.abs(numbers.astype(np.float64)).max(initial=0) * unit < 2.0**62:
        raise DataError("it reaches further than 100,000 years from its start")
    if numbers.dtype.kind != "f":
        return numbers.astype(np.int64) * int(unit) if unit >= 1 else numbers.astype(np.int64) // round(1 / unit)
    # An hour is no exact fraction of a day, so take the roundest times that the floats can stand for.
    exact, error = numbers.astype(np.longdouble) * unit, np.spacing(np.abs(numbers)).astype(np.float64) * unit
    for step in (HOUR, MINUTE, SECOND, 1000, 1):
        rounded = np.rint(exact / step) * step
        if (np.abs(rounded - exact) <= error).all():
            break
    return rounded.astype(np.int64)


def _from_text(stored: np.ndarray, calendar: str) -> np.ndarray:
    if stored.dtype == "S1" and stored.ndim > 1:  # netCDF's text is an array of characters
        stored = np.ascontiguousarray(stored).view(f"S{stored.shape[-1]}")[..., 0]
    words = [word.strip("\0 ") for word in texts(stored)]
    if len(words) != stored.size:
        raise DataError("it holds neither dates nor numbers")
    calendar = "proleptic_gregorian" if calendar == REAL else calendar  # as ISO 8601 has it
    return np.array([instant(word, calendar) if word else NOT_A_TIME for word in words], DATES).reshape(stored.shape)
