"""A list or a label file as columns: a CSV or TSV as a spreadsheet saves it, or lines of several words."""

import csv
import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpcreader.catalog.lists.entries import is_data_file, suffix_pattern
from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.packed import cut, from_arrow, matches, take, to_arrow
from hpcreader.catalog.lists.text import MAX_LINE_BYTES, MAX_NAME_BYTES, Lines
from hpcreader.core.errors import ListError
from hpcreader.core.strings import Strings

WORDS = " "
SEPARATORS = ("\t", ";", ",", WORDS)  # where several fit, the first is taken
LOOKED_AT = 100  # lines, for the separator and the header
NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9](e[-+]?[0-9]+)?", re.IGNORECASE)

#: A header's title, or a number from 0 in digits.
Column = str
Row = list[str]


@dataclass(frozen=True)
class Table:
    """The rows below the header that are not blank. Cells have no spaces or quotes around them."""

    path: str
    separator: str
    titles: Row  # empty if there is no header
    columns: list[Strings]
    numbers: np.ndarray  # of each row's line
    uneven: list[str]  # the faults of rows that are not as wide as the others

    def where(self, row: int) -> str:
        return f"{self.path}:{self.numbers[row]}"

    def find(self, column: Column) -> int | None:
        if _is_place(column) and int(column) < len(self.columns):
            return int(column)
        places = _places(column, self.titles[: len(self.columns)])
        if len(places) > 1:
            raise ListError(f'{self.path}: the columns {places[0]} and {places[1]} are both "{column}": rename one')
        return places[0] if places else None

    def title(self, place: int) -> str:
        return f'column "{self.titles[place]}"' if any(self.titles[place : place + 1]) else f"column {place}"

    def holds_files(self, place: int, folder: str) -> bool:
        """Judged by its first cells. A name may go on with a row or a group, as in a label file."""
        cells = self.columns[place]
        return any(_is_file(cells[row], folder) for row in range(min(len(cells), LOOKED_AT)))


def read_table(lines: Lines, wanted: Collection[Column], name_column: Column | None, folder: str) -> Table:
    """The columns that are `wanted`, and the files in `folder`, tell the separator and the header."""
    head = [lines.text[slice(*_whole_line(lines, k))].tobytes().decode() for k in range(min(len(lines), LOOKED_AT))]
    splits = {separator: [_split(line, separator) for line in head] for separator in SEPARATORS}
    separator = max(splits, key=lambda separator: _fit(splits[separator], wanted))
    rows = splits[separator]
    header = _header(rows, wanted)
    first = _first_of_data(rows, folder) if header is None else header + 1
    titles = rows[first - 1] if first else []
    first = next((row for row in range(first, len(rows)) if any(rows[row])), len(rows))
    if first == len(lines):
        raise ListError(f"{lines.path}: has a header but no rows")
    if separator != WORDS:
        return _separated(lines.after(first), separator, titles, _width(titles, rows[min(first, len(rows) - 1)]))
    at_start = {column for column in wanted if column == "0" or _places(column, titles[:1])}
    starts_with_name = at_start == {name_column} or not (at_start or name_column in {*map(str, range(1, LOOKED_AT))})
    return _of_words(lines.after(first), titles if header is not None else [], starts_with_name)


def _whole_line(lines: Lines, line: int) -> tuple[int, int]:
    """Where it starts and stops in the text, with the tabs of any empty cells at its ends."""
    start, stop = int(lines.starts[lines.bounds[line]]), int(lines.stops[lines.bounds[line + 1] - 1])
    while start and lines.text[start - 1] != ord("\n"):
        start -= 1
    while lines.text[stop] != ord("\n"):
        stop += 1
    return start, stop


def _split(line: str, separator: str) -> Row:
    if separator == WORDS:
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a cell of over 128 KiB
        return [line]


def _fit(rows: list[Row], wanted: Collection[Column]) -> tuple[int, bool, bool, bool]:
    """How well one separator splits the lines."""
    header, width = _header(rows, wanted), Counter(map(len, filter(any, rows))).most_common(1) or [(0, 0)]
    cells = width[0][0] if header is None else len(rows[header])
    glued = any(re.search(rf"{suffix_pattern()}\"?[\s,;]", cell) for cell in rows[-1])
    titled = 0 if header is None else _titled(rows[header], wanted)
    return titled, not glued, cells > 1, all(int(column) < cells for column in wanted if _is_place(column))


def _header(rows: list[Row], wanted: Collection[Column]) -> int | None:
    """The row with most of the wanted titles. Above it, there may be a title of the whole table."""
    best = max(range(len(rows)), key=lambda row: (_titled(rows[row], wanted), sum(map(bool, rows[row])) > 1))
    return best if _titled(rows[best], wanted) and not any(map(_has_suffix, rows[best])) else None


def _titled(row: Row, wanted: Collection[Column]) -> int:
    return len({column.strip().casefold() for column in wanted if not _is_place(column)} & {*map(str.casefold, row)})


def _first_of_data(rows: list[Row], folder: str) -> int:
    """Rows above the first file's are a header, unless they have a path or numbers where that row has."""
    found = (
        (row, place) for row, cells in enumerate(rows) for place, cell in enumerate(cells) if _is_file(cell, folder)
    )
    first, place = next(found, (0, 0))
    numbers = [column for column, cell in enumerate(rows[first]) if NUMBER.fullmatch(cell)]

    def is_data(cells: Row) -> bool:
        if len(cells) != len(rows[first]):
            return False
        has_numbers = numbers and all(NUMBER.fullmatch(cells[column]) for column in numbers)
        return bool(has_numbers or re.search(r"\w\.\w+$", cells[place]))

    return next((row for row in range(first) if is_data(rows[row])), first)


def _width(titles: Row, first: Row) -> int:
    """Either row may end with a spare separator."""
    return len(titles) if titles and (any(titles[len(first) :]) or any(first[len(titles) :])) else len(first)


def _separated(lines: Lines, separator: str, titles: Row, width: int) -> Table:
    odd_rows: list[pyarrow.csv.InvalidRow] = []
    columns = _read_csv(lines.path, lines.text[_whole_line(lines, 0)[0] :], separator, width, odd_rows)

    # pyarrow counts rows, of which one that has a line break in quotes takes several lines.
    odd = np.array([row.number - 1 for row in odd_rows], np.int64)
    even = np.delete(np.arange(len(columns[0]) + len(odd)), odd)
    heights = np.ones(len(even) + len(odd), np.int64)
    heights[odd] += np.array([row.text.count("\n") for row in odd_rows], np.int64)
    broken = [cells for cells in columns if ord("\n") in cells.text]
    for cells in broken:
        heights[even] += pc.count_substring(to_arrow(cells), "\n").to_numpy()
    numbers = np.cumsum(heights) - heights + lines.numbers[0]

    faults = Faults()
    faults.add_each(
        np.array([bool(row.text.replace(separator, "").strip()) for row in odd_rows]),
        lambda i: (
            f"{lines.path}:{numbers[odd[i]]}: the row has {odd_rows[i].actual_columns} cells, not {width}: "
            f"give it one for each column, and put a cell that holds {separator!r} in quotes"
        ),
    )
    for cells in broken:
        faults.add_each(
            matches(cells, rf"\n(.*{separator}){{{min(width - 1, 2)}}}") & matches(cells, suffix_pattern()),
            lambda i: f"{lines.path}:{numbers[even[i]]}: a quote opens a cell here, and takes in later rows: close it",
        )
    columns = list(map(_trimmed, columns))
    filled = np.flatnonzero(sum(cells.lengths for cells in columns))
    if len(filled) < len(even):
        columns = [take(cells, filled) for cells in columns]
    return Table(lines.path, separator, titles, columns, numbers[even[filled]].astype(np.uint32), faults.messages)


def _read_csv(path: str, text: np.ndarray, separator: str, width: int, odd_rows: list) -> list[Strings]:
    def note(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=2 * MAX_LINE_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_binary())),
        )
    except pa.ArrowInvalid as error:
        raise ListError(f"{path}: cannot be read as a table: {error}") from None
    return [from_arrow(column.combine_chunks()) for column in table.columns]


def _trimmed(cells: Strings) -> Strings:
    text = pc.utf8_trim_whitespace(to_arrow(cells).view(pa.large_string()))
    if ord('"') in cells.text:  # after a space, pyarrow takes them for text
        text = pc.replace_substring_regex(text, '^"(.*)"$', r"\1")
    return from_arrow(text)


def _of_words(lines: Lines, titles: Row, starts_with_name: bool) -> Table:
    """Only a name that starts the line may hold spaces. It runs to the first word that ends as a data file does."""
    ends, last = lines.first.astype(np.int64), lines.last
    if starts_with_name:
        spaced = np.flatnonzero((last - ends >= max(len(titles), 1)) & ~is_data_file(lines, ends))
        words = ends[spaced]
        while len(spaced):
            words += 1
            found = is_data_file(lines, words)
            ends[spaced[found]] = words[found]
            going_on = ~found & (words < last[spaced]) & (words - ends[spaced] < MAX_NAME_BYTES)
            spaced, words = spaced[going_on], words[going_on]
    counts = last - ends + 1
    width = len(titles) or int(np.bincount(counts).argmax())
    columns = [lines.phrases(lines.first, ends)]
    for words in (ends + place for place in range(1, width)):
        stops = lines.stops[np.minimum(words, last)]
        columns.append(cut(lines.text, np.where(words <= last, lines.starts[np.minimum(words, last)], stops), stops))
    faults = Faults()
    faults.add_each(
        counts != width,
        lambda i: (
            f"{lines.cite(i)} has {counts[i]} columns, not {width}: give every line them all, and part them with tabs "
            "or commas if they hold spaces"
        ),
    )
    return Table(lines.path, WORDS, titles, columns, lines.numbers, faults.messages)


def _is_place(column: Column) -> bool:
    return re.fullmatch("[0-9]{1,9}", column) is not None


def _places(column: Column, titles: Row) -> list[int]:
    """Letter case counts only where it tells two titles apart."""
    alike = [place for place, title in enumerate(titles) if title.casefold() == column.strip().casefold()]
    return [place for place in alike if titles[place] == column] or alike


def _has_suffix(cell: str) -> bool:
    return re.search(rf"{suffix_pattern()}/?(:.*)?$", cell) is not None


def _is_file(cell: str, folder: str) -> bool:
    """A word may be a class that has a folder, and a number is never taken for a file."""
    if _has_suffix(cell):
        return True
    path = os.path.join(folder, cell)
    return not NUMBER.fullmatch(cell) and (os.path.exists if "/" in cell or "." in cell else os.path.isfile)(path)
