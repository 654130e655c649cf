"""Fields that name a `column`: which of the list and the label file has it, and whether it holds files or values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hpcreader.catalog.lists.cells import field_values
from hpcreader.catalog.lists.faults import Faults, config_error, quoted
from hpcreader.catalog.lists.joining import LabelLines, join_by_name
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.names import stale_fronts
from hpcreader.catalog.lists.packed import join, take, without_prefix
from hpcreader.catalog.lists.tables import WORDS, Column, Table, read_table
from hpcreader.catalog.lists.text import MAX_NAME_BYTES, Lines, read_lines
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError, unknown
from hpcreader.core.listing import ListedColumns, Listing
from hpcreader.core.strings import Strings

Values = tuple[dict[str, np.ndarray], dict[str, list[str]]]  # by field: a row a sample, and the words of its classes


def column_fields(reader: Reader) -> dict[str, FieldSpec]:
    return {name: spec for name, spec in (reader.fields or {}).items() if spec.column is not None}


class ColumnReader:
    """`lines` are the list's entries, unless they have no columns, as a pattern's matches have not."""

    def __init__(self, reader: Reader, folder: str, lines: Lines | None, label_file: str | None) -> None:
        self._reader, self._folder, self._fields = reader, folder, column_fields(reader)
        self._list = None if lines is None else self._table(lines)
        self._labels = None if label_file is None else self._table(read_lines(label_file))

    def entries(self, faults: Faults) -> tuple[Strings, np.ndarray]:
        """The list's names, and their lines."""
        assert self._list
        faults.messages += self._list.uneven if self._list.separator != WORDS else []
        names = self._files(self._list, self._name_column(self._list), None, "the sample's name", faults)
        faults.raise_if_any()
        return names, self._list.numbers

    def of_entries(self, listing: Listing, faults: Faults) -> ListedColumns:
        """All but the label file's values, which may be for rows or groups that are not yet counted."""
        homes = {name: self._home(name) for name in self._fields}
        own = {name for name in homes if self._is_name(name, homes[name]) and self._fields[name].kind != "class"}
        named = [name for name in homes if name not in own and self._holds_files(name, homes[name])]
        valued = [name for name in homes if name not in own and name not in named]
        from_list = any(homes[name] is self._list for name in (*named, *valued))
        if from_list and self._list and self._list.separator == WORDS:
            faults.messages += self._list.uneven
            faults.raise_if_any()
        joined = [name for name in named if homes[name] is self._labels]
        name_column = self._name_column(self._labels) if self._labels else 0
        rows = self._join(Catalog(listing, {}), joined, name_column, faults) if joined else None
        files = {}
        for name in named:
            [place], chosen = self._places(name, homes[name]), rows if name in joined else None
            files[_columns(self._fields[name])[0]] = self._files(homes[name], place, chosen, f'field "{name}"', faults)
        values, classes = self._values([name for name in valued if homes[name] is self._list], self._list, None, faults)
        label_file = next((table.path for table in homes.values() if table is self._labels), None)
        return ListedColumns(files, tuple(valued), values, classes, label_file, name_column, from_list)

    def of_samples(self, catalog: Catalog, names: Sequence[str], name_column: int, faults: Faults) -> Values:
        """These fields of the label file."""
        return self._values(names, self._labels, self._join(catalog, names, name_column, faults), faults)

    def _table(self, lines: Lines) -> Table:
        if not len(lines):
            raise ListError(f"{lines.path}: the label file is empty")
        wanted = {column for spec in self._fields.values() for column in _columns(spec)}
        first = _columns(self._fields.get("data") or next(iter((self._reader.fields or {}).values())))
        is_first = self._fields.keys() & {"data"} or not next(iter(self._fields.values())).kind
        return read_table(lines, wanted, first[0] if first and is_first else None, self._folder)

    def _places(self, name: str, table: Table | None) -> list[int]:
        """Of the field's columns; none unless the table has them all."""
        places = [table.find(column) if table else None for column in _columns(self._fields[name])]
        return [] if None in places else places  # type: ignore[return-value]

    def _holds_files(self, name: str, table: Table | None) -> bool:
        spec, places = self._fields[name], self._places(name, table)
        if not (table and places) or spec.kind == "class":
            return False
        files = bool(spec.kind or spec.path or spec.pack) or table.holds_files(places[0], self._folder)
        if isinstance(spec.column, tuple) and (files or name == "data"):
            raise config_error(
                self._reader,
                f'field "{name}" has a list of columns, which makes a vector of numbers: "data", and any other field '
                "of files, takes one column",
            )
        return files

    @cached_property
    def _naming_field(self) -> str:
        """`data`, or else the first field that reads a file."""
        fields = {name: spec for name, spec in (self._reader.fields or {}).items() if not spec.file}
        reading = (
            name
            for name, spec in fields.items()
            if spec.column is None or any(self._holds_files(name, table) for table in (self._list, self._labels))
        )
        return "data" if "data" in fields else next(reading, "")

    def _name_column(self, table: Table) -> int:
        """That of the field that names the sample. Failing that, the first column of files."""
        first = self._naming_field
        if first in self._fields and (places := self._places(first, table)):
            by_title = places[0] != _number(self._fields[first])
            if self._holds_files(first, table) or by_title or table is self._list:
                return places[0]
        taken = {place for name in self._fields if name != first for place in self._places(name, table)}
        places = sorted(range(len(table.columns)), key=taken.__contains__)
        return next((place for place in places if table.holds_files(place, self._folder)), places[0])

    def _is_name(self, name: str, table: Table) -> bool:
        return self._places(name, table) == [self._name_column(table)]

    def _home(self, name: str) -> Table:
        """The label file comes first, as it does for labels, except for the files that the list pairs."""
        tables = [table for table in (self._list, self._labels) if table]
        homes, spec = [table for table in tables if self._places(name, table)], self._fields[name]
        if not homes:
            raise self._lacking(name, tables)
        if len(homes) == 1 or name == self._naming_field:
            return homes[0]
        if self._is_name(name, homes[0]):
            return homes[0 if self._is_name(name, homes[1]) else 1]
        if self._holds_files(name, homes[0]) and (name != "label" or spec.kind):
            return homes[0]
        if name != "label" and _number(spec) is not None:
            raise config_error(
                self._reader,
                f'both {homes[0].path} and {homes[1].path} have the column {_number(spec)} of field "{name}": give the '
                "one that is meant a header, and name the column by its title",
            )
        return homes[1]

    def _lacking(self, name: str, tables: list[Table]) -> Exception:
        columns = _columns(self._fields[name])
        if not tables or not columns:
            return config_error(self._reader, f'field "{name}" needs a column of a list or a label file, but has none')
        column = next((column for column in columns if all(table.find(column) is None for table in tables)), None)
        where, titles = " and ".join(table.path for table in tables), [t for table in tables for t in table.titles if t]
        if column is None:
            return ListError(f'{where}: the columns of field "{name}" must all be in one of these')
        if column.isdigit() or not titles:
            width = max(len(table.columns) for table in tables)
            lack = "" if column.isdigit() else " no header names it, and"
            return ListError(
                f'{where}: field "{name}" has the column {quoted(column)}, but{lack} the columns are 0 to {width - 1}'
            )
        return ListError(f'{where}: field "{name}": {unknown("column", column, titles[:100])}')

    def _files(self, table: Table, place: int, rows: np.ndarray | None, what: str, faults: Faults) -> Strings:
        names, lines = table.columns[place], table.numbers
        names, lines = (names, lines) if rows is None else (take(names, rows), lines[rows])
        faults.add_each(
            (names.lengths == 0) | (names.lengths > MAX_NAME_BYTES),
            lambda i: (
                f"{table.path}:{lines[i]}: {what}, in {table.title(place)}, is {'too long' if names[i] else 'empty'}"
            ),
        )
        is_stale = table is self._labels or not self._labels
        return without_prefix(names, stale_fronts(self._reader.label_prefix)) if is_stale else names

    def _join(self, catalog: Catalog, names: Sequence[str], name_column: int, faults: Faults) -> np.ndarray:
        """Each sample's row of the label file."""
        table = self._labels
        assert table
        faults.messages += table.uneven
        faults.raise_if_any()
        cells = join(", ", *(table.columns[place] for name in names for place in self._places(name, table)))
        source = LabelLines(table.path, table.columns[name_column], first_equal(cells), table.numbers, cells)
        rows = join_by_name(self._reader, catalog, source, faults)
        faults.raise_if_any()
        return rows

    def _values(self, names: Sequence[str], table: Table | None, rows: np.ndarray | None, faults: Faults) -> Values:
        values: dict[str, np.ndarray] = {}
        classes: dict[str, list[str]] = {}
        for name in names:
            assert table
            spec, count = self._fields[name], self._reader.num_labels if name == "label" else None
            if count and not (spec.dtype or spec.kind or isinstance(spec.column, tuple)):  # even if written as 3.0
                spec = spec.model_copy(update={"dtype": "int64"})
            values[name], words = field_values(name, spec, table, self._places(name, table), rows, faults)
            classes |= {} if words is None else {name: words}
            if count and values[name].dtype.kind in "iu" and words is None:
                _check_range(values[name], table, rows, count, faults)
        return values, classes


def _check_range(labels: np.ndarray, table: Table, rows: np.ndarray | None, count: int, faults: Faults) -> None:
    faults.add_each(
        np.count_nonzero(((labels < 0) | (labels >= count)).reshape(len(labels), -1), axis=1),
        lambda i: (
            f'{table.where(i if rows is None else rows[i])}: field "label" is {labels[i]}, '
            f"but num_labels allows 0 to {count - 1}"
        ),
    )


def _columns(spec: FieldSpec) -> list[Column]:
    return (
        [] if spec.column is None else list(map(str, spec.column if isinstance(spec.column, tuple) else [spec.column]))
    )


def _number(spec: FieldSpec) -> int | None:
    """Of the field's first column, unless that goes by its title."""
    first = _columns(spec)[0]
    return int(first) if first.isascii() and first.isdigit() else None
