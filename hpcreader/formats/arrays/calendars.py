"""Turns a date in one of the CF conventions' calendars into a time that NumPy can hold.

A calendar whose years are all alike has dates that NumPy lacks, such as 30 February, or lacks some of NumPy's. Its
dates become 1 January 1970 plus the time that has passed since that day in that calendar, so equal steps stay equal.
"""

import re

import numpy as np

from hpcreader.core.errors import DataError

REAL = "standard"
_COMMON, _LEAP = ([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] for february in (28, 29))
_MONTHS = {"noleap": _COMMON, "all_leap": _LEAP, "360_day": [30] * 12}
_NAMES = {"gregorian": REAL, "utc": REAL, "tai": REAL, "365_day": "noleap", "366_day": "all_leap"}
_FIRST_GREGORIAN_DAY = (1582, 10, 15)
_JULIAN_DAYS_TO_1970 = 719_164  # from the Julian 1 January of the year 1

_DATE = re.compile(
    r"(?P<year>[-+]?\d{1,6})(?:-(?P<month>\d\d?)(?:-(?P<day>\d\d?))?)?"
    r"(?:[ T_]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r" *(?:Z|UTC|GMT|(?P<sign>[-+ ])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?",
    re.IGNORECASE,
)


def calendar_named(name: str) -> str:
    calendar = _NAMES.get(name := name.strip().lower(), name)
    known = [REAL, "proleptic_gregorian", "julian", *_MONTHS]
    if calendar not in known:
        raise DataError(f'the calendar "{name}" is none of {", ".join(known)}')
    return calendar


def is_real(calendar: str) -> bool:
    """Tell whether its times are NumPy's own."""
    return calendar not in _MONTHS


def instant(text: str, calendar: str = "proleptic_gregorian") -> np.datetime64:
    """Read a date such as "1979-01-01 06:00", in which all but the year may be left out."""
    found = _DATE.fullmatch(text.strip())
    parts = found.groupdict("0") if found else {}
    days = found and _days(int(found["year"]), int(found["month"] or 1), int(found["day"] or 1), calendar)
    if days is None:
        raise DataError(f'"{text}" is no date of the {calendar} calendar, written as in "1979-01-01 06:00"')
    zone = (60 * int(parts["zone_hours"]) + int(parts["zone_minutes"])) * (-1 if parts["sign"] == "-" else 1)
    minutes = (24 * days + int(parts["hour"])) * 60 + int(parts["minute"]) - zone
    return np.datetime64(minutes * 60_000_000 + round(float(parts["second"]) * 1e6), "us")


def spelled(time: np.datetime64, calendar: str) -> str:
    """The date that `instant` takes to this time. Julian dates are given as NumPy's."""
    if is_real(calendar):
        return str(np.datetime_as_string(time, unit="auto"))
    midnight, firsts = time.astype("M8[D]"), np.cumsum([0, *_MONTHS[calendar]])
    years, day = divmod(midnight.astype(np.int64), firsts[-1])
    month, clock = firsts.searchsorted(day, side="right"), spelled(np.datetime64(0, "us") + (time - midnight), REAL)
    return f"{1970 + years:04}-{month:02}-{day - firsts[month - 1] + 1:02}{clock[10:]}"


def _days(year: int, month: int, day: int, calendar: str) -> int | None:
    """Count the days since 1970 began, or return None if there is no such date."""
    past = year - 1
    if calendar in _MONTHS:
        months = _MONTHS[calendar]
        start = (year - 1970) * sum(months)
    elif calendar == "julian" or (calendar == REAL and (year, month, day) < _FIRST_GREGORIAN_DAY):
        past += year < 0  # these calendars have no year 0
        months = _LEAP if past % 4 == 3 else _COMMON
        start = 365 * past + past // 4 - _JULIAN_DAYS_TO_1970
    else:
        start, end = np.array([year - 1970, year - 1969], "M8[Y]").astype("M8[D]").astype(np.int64).tolist()
        months = _LEAP if end - start == 366 else _COMMON
    if not (1 <= month <= 12 and 1 <= day <= months[month - 1]):
        return None
    return start + sum(months[: month - 1]) + day - 1
