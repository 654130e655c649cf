"""A table's cells as numbers, or as classes."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcreader.catalog.lists.faults import Faults, quoted
from hpcreader.catalog.lists.matching import first_equal
from hpcreader.catalog.lists.packed import MAX_DIGITS, concatenate, matches, replaced, take, to_arrow
from hpcreader.catalog.lists.tables import Table
from hpcreader.config.model import FieldSpec
from hpcreader.core.errors import DataError, ListError
from hpcreader.core.strings import Strings

WHOLE = r"^-?\d+$"
REAL = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
THOUSANDS = r"^-?[1-9]\d{0,2}([.,]\d{3})+$"  # or else three decimals
SHORT_WORD = 2  # letters; case tells such classes apart, as in "a" and "A", or "CO" and "Co"


def field_values(
    name: str, spec: FieldSpec, table: Table, places: Sequence[int], rows: np.ndarray | None, faults: Faults
) -> tuple[np.ndarray, list[str] | None]:
    """The field in these rows (None: all), and the words that it numbers. Faults of other rows do not count."""
    used = np.ones(len(table.numbers), bool) if rows is None else np.bincount(rows, minlength=len(table.numbers)) > 0
    columns = [_Cells(name, table, place, used, faults) for place in places]
    known = len(faults.messages)
    values, words = _classes(columns) if spec.kind == "class" else (_numbers(columns, spec.dtype), None)
    values = values if isinstance(spec.column, tuple) else values[:, 0]
    values = np.ascontiguousarray(values if rows is None else values[rows])
    steps = spec.model_dump(exclude_defaults=True).keys() - {"column", "kind"}
    if odd := steps & {"select", "counts", *(() if words is None else ("scale", "bias"))}:
        faults.add(f'{table.path}: field "{name}" is a column of values, which takes no "{min(odd)}": remove that')
    if steps and len(faults.messages) == known:
        values = _converted(name, spec, values, table.path)
    return values, words


def sorted_classes(words: Iterable[str], where: str) -> list[str]:
    """Two that differ only as slips of the hand do would silently halve a class."""
    classes, plain = sorted(set(words)), {}  # type: ignore[var-annotated]
    for word in classes:
        key = " ".join(unicodedata.normalize("NFKC", word).casefold().rstrip(".").split())
        if len(key) > SHORT_WORD and plain.setdefault(key, word) != word:
            raise ListError(
                f"{where} has the classes {quoted(plain[key])} and {quoted(word)}: spell them alike if they are one, "
                "and else rename one"
            )
    return classes


class _Cells:
    """One column."""

    def __init__(self, field: str, table: Table, place: int, used: np.ndarray, faults: Faults) -> None:
        self.field, self.table, self.place, self.used, self._faults = field, table, place, used, faults
        self.text = table.columns[place]

    def refuse(self, wrong: np.ndarray, why: str) -> None:
        def describe(row: int) -> str:
            cell = quoted(self.table.columns[self.place][row]) if self.text[row] else "nothing"
            return f'{self.table.where(row)}: field "{self.field}" has {cell} in {self.table.title(self.place)}{why}'

        self._faults.add_each(wrong & self.used, describe)


def _classes(columns: list[_Cells]) -> tuple[np.ndarray, list[str]]:
    for cells in columns:
        cells.refuse(cells.text.lengths == 0, ": every sample needs a class")
    text, used = concatenate(*(cells.text for cells in columns)), np.tile(columns[0].used, len(columns))
    first = first_equal(text)
    distinct = np.unique(first[used])
    words = [unicodedata.normalize("NFC", text[row]) for row in distinct.tolist()]  # macOS parts accents from letters
    classes = sorted_classes(words, f'{columns[0].table.path}: field "{columns[0].field}"')
    numbers, number_of = np.zeros(len(text), np.int64), {word: number for number, word in enumerate(classes)}
    numbers[distinct] = [number_of[word] for word in words]
    return numbers[first].reshape(len(columns), -1).T, classes


def _numbers(columns: list[_Cells], asked: str | None) -> np.ndarray:
    """The type follows from the whole file, so that roles which share a label file get the same."""
    texts = [_plain_numbers(cells, asked) for cells in columns]
    whole = all(matches(text, WHOLE).all() for text in texts)
    dtype = np.dtype(asked or ("int64" if whole else "float32"))
    return np.stack([_parsed(cells, text, dtype) for cells, text in zip(columns, texts, strict=True)], axis=1)


def _plain_numbers(cells: _Cells, asked: str | None) -> Strings:
    """As Arrow parses them, with 0 for each cell that is none."""
    text = cells.text
    if not matches(text, REAL).all():
        for pattern, plain in (r"^\+([^-])", r"\1"), ("(?i)^true$", "1"), ("(?i)^false$", "0"):
            text = replaced(text, pattern, plain)
        if (matches(text, r"^-?\d+,\d+$") & ~matches(text, THOUSANDS)).any() and ord(".") not in text.text:
            text = replaced(text, ",", ".")
            asked = asked or "float32"
    sound, empty = matches(text, REAL), text.lengths == 0
    cells.refuse(empty, ": write a number there, or nan")
    words = "" if sound.any() else ', or give the field "kind: class" if these are its classes'
    cells.refuse(~sound & ~empty, f", which is no plain number: write it as -1234.5{words}")
    if cells.table.separator == ";" and np.dtype(asked or "int64").kind != "f":
        grouped, small = matches(text, THOUSANDS) & sound, matches(text, r"^-?\d{1,3}$")
        if small.any() and (grouped | small | ~sound).all():
            cells.refuse(grouped, ': remove the point if it parts thousands, and else give the field "dtype: float32"')
    return (
        text
        if sound.all()
        else take(concatenate(text, Strings.of(["0"])), np.where(sound, np.arange(len(text)), len(text)))
    )


def _parsed(cells: _Cells, text: Strings, dtype: np.dtype) -> np.ndarray:
    def cast(text: Strings, arrow_type: pa.DataType) -> np.ndarray:
        return pc.cast(to_arrow(text).view(pa.large_string()), arrow_type).to_numpy()

    exact = dtype.kind in "biu" and matches(text, rf"^-?\d{{1,{MAX_DIGITS}}}$").all()
    values = cast(text, pa.int64() if exact else pa.float64())
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if dtype.kind in "biu":
        wrong = (result != values) | (not exact) & (abs(values) >= 2**53)
    else:
        wrong = np.isinf(result) & ~matches(text, "(?i)inf") if np.isinf(result).any() else np.zeros(len(text), bool)
    cells.refuse(wrong, f", which {dtype} cannot hold: give the field another dtype")
    return result


def _converted(name: str, spec: FieldSpec, values: np.ndarray, path: str) -> np.ndarray:
    """Keys such as `scale` and `shape` mean what they do for an array."""
    from hpcreader.formats.arrays.converters import StoredField, field_converter
    from hpcreader.formats.arrays.recipes import Recipe

    try:
        converter = field_converter(name, Recipe(spec, name), {name: StoredField.plain(values.dtype, values.shape[1:])})
        return np.ascontiguousarray(converter.make({name: values}))
    except DataError as error:
        raise ListError(f"{path}: {error}") from None
