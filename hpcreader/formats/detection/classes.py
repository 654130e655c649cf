"""From a class as an annotation writes it to its label."""

import re

from hpcreader.core.errors import DataError, unknown


class Classes:
    def __init__(self, label_map: dict[str, int] | None, count: int | None) -> None:
        self._labels, self._count = label_map or {}, count

    def knows(self, name: str) -> bool:
        return self._find(name) is not None

    def label(self, name: str, where: str, *, numbered: bool = False) -> int:
        """With `numbered`, an integer is the label itself, whatever the label map says."""
        label: int | None
        if (numbered or not self._labels) and re.fullmatch(r"-?[0-9]{1,18}", name):
            label = int(name)
        elif not self._labels:
            raise DataError(f'{where}: the class "{name[:80]}" is not a number: give a label_map_file')
        elif (label := self._find(name)) is None:
            raise DataError(f"{where}: {unknown('class', name[:80], self._labels)}")
        if label < 0 or (self._count and label >= self._count):
            limit = f", but num_labels is {self._count}" if self._count else ""
            raise DataError(f"{where}: the label is {label}{limit}")
        return label

    def _find(self, name: str) -> int | None:
        if name in self._labels:
            return self._labels[name]
        alike = {label for known, label in self._labels.items() if known.casefold().split() == name.casefold().split()}
        return alike.pop() if len(alike) == 1 else None
