"""What the rows' times say about windows: where the gaps are, and which rows are in the range.

A row may have no time, as a date that an Anemoi store lacks. It is then a gap of its own.
"""

import re

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.formats.arrays.calendars import instant, spelled

DAY = 86400
#: For each unit, the fewest and the most seconds that it has.
UNITS = {
    "ms|millisecond": (1e-3, 1e-3),
    "s|sec|second": (1, 1),
    "min|minute": (60, 60),
    "h|hr|hour": (3600, 3600),
    "d|day": (DAY, DAY),
    "w|week": (7 * DAY, 7 * DAY),
    "mon|month": (28 * DAY, 31 * DAY),
    "y|yr|year": (360 * DAY, 366 * DAY),
}
JITTER = 0.01  # of a step, which times that are stored as floats may be off by


def has_time(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    return np.ones(len(rows), bool) if catalog.times is None else ~np.isnan(catalog.times[rows])


def gaps(reader: Reader, catalog: Catalog, sequences: np.ndarray) -> np.ndarray:
    """The rows that do not follow on from the row before."""
    if (times := catalog.times) is None:
        return np.empty(0, np.int64)
    timed, untimed = np.flatnonzero(~np.isnan(times)), np.flatnonzero(np.isnan(times))
    together = np.diff(sequences[:, 0].searchsorted(timed, side="right")) == 0
    earlier, rows = timed[:-1][together], timed[1:][together]
    spacing = times[rows] - times[earlier]
    spacing = spacing / np.timedelta64(1, "s") if times.dtype.kind == "M" else spacing

    def refuse(wrong: np.ndarray, fault: str) -> None:
        for k in np.flatnonzero(wrong)[:1]:
            before, name = catalog.names(np.array([earlier[k], rows[k]]))
            raise DataError(
                f'{catalog.listing.where(int(catalog.locate(rows[k])[0]))}: the "{reader.window.time}" of {name}, '
                f"{_text(catalog, times[rows[k]])}, {fault} that of {before}, {_text(catalog, times[earlier[k]])}"
            )

    refuse(spacing <= 0, "does not come after")
    least, most = _step(reader, catalog) if reader.window.step else _usual(reader, catalog, spacing / (rows - earlier))
    refuse(spacing < least * (1 - JITTER), "is less than a step after")
    return np.unique(np.r_[rows[spacing > most * (1 + JITTER)], untimed, untimed + 1])


def in_range(reader: Reader, catalog: Catalog, sequences: np.ndarray) -> np.ndarray:
    """Each sequence from the first of its rows that is in the range to the last."""
    if reader.window.range is None or (times := catalog.times) is None:
        return sequences
    (start, stop), inside = reader.window.range, ~np.isnan(times)
    inside &= True if start is None else times >= _time(reader, catalog, start)
    inside &= True if stop is None else times < _time(reader, catalog, stop)
    if not len(rows := np.flatnonzero(inside)):
        known = np.sort(times[~np.isnan(times)])
        reach = f"the times are {_text(catalog, known[0])} to {_text(catalog, known[-1])}" if len(known) else ""
        raise ConfigError(f"{reader.where}: no row is in the window's range: {reach or 'none has a time'}")
    firsts, stops = rows.searchsorted(sequences).T
    return np.column_stack([rows[firsts[stops > firsts]], rows[stops[stops > firsts] - 1] + 1])


def _has_dates(catalog: Catalog) -> bool:
    return catalog.times is not None and catalog.times.dtype.kind == "M"


def _text(catalog: Catalog, time: np.generic) -> str:
    return spelled(time, catalog.calendar) if isinstance(time, np.datetime64) else str(time)


def _time(reader: Reader, catalog: Catalog, text: str) -> np.datetime64 | float:
    try:
        return instant(text, catalog.calendar) if _has_dates(catalog) else float(text)
    except DataError as error:
        raise ConfigError(f"{reader.where}: the window's range should have dates, but {error}") from None
    except ValueError:
        raise ConfigError(
            f'{reader.where}: the window\'s range has "{text}", but "{reader.window.time}" has numbers'
        ) from None


def _step(reader: Reader, catalog: Catalog) -> tuple[float, float]:
    """The least and the most that a step may be: in seconds, if the times are dates."""
    text, units = (reader.window.step or "").lower(), UNITS if _has_dates(catalog) else {"": (1, 1)}
    if text == "any":
        return 0, np.inf
    for names, (least, most) in units.items():
        written = re.fullmatch(rf"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) *(?:{names}){'s?' * bool(names)}", text)
        if written and (count := float(written[1])):
            return count * least, count * most
    form = "dates, so it should be such as 30min, 6h, 1d or 1month" if _has_dates(catalog) else "numbers, so give one"
    raise ConfigError(f'{reader.where}: the window\'s step is "{text}", but "{reader.window.time}" has {form}')


def _usual(reader: Reader, catalog: Catalog, spacing: np.ndarray) -> tuple[float, float]:
    """With no step given it is the least spacing, if at least half of the rows have that."""
    least = spacing.min(initial=np.inf)
    units = UNITS.values() if _has_dates(catalog) else ()
    least, most = next(((low, high) for low, high in units if low <= least <= high), (least, least))
    if 2 * np.count_nonzero(spacing <= most * (1 + JITTER)) < len(spacing):
        raise ConfigError(
            f'{reader.where}: the times in "{reader.window.time}" are unevenly spaced, so gaps cannot be told: give '
            'the window its "step", or "step: any" if rows follow each other however far apart they are'
        )
    return least, most
