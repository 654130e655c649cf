"""Protobuf's text format, read with no .proto file: a field gets its type from the code that asks for it."""

import codecs
import logging
import math
import os
import re
from collections.abc import Iterator

from hpcreader.core.errors import unknown
from hpcreader.syntax.tree import Budget, Faults, Text, fault

_TOKEN = re.compile(
    r"""(?P<space>(?:\s+|\#[^\r\n]*)++)
    | (?P<string>"(?:[^"\\\r\n]++|\\[^\r\n])*+"|'(?:[^'\\\r\n]++|\\[^\r\n])*+')
    | [\w.+-]+ | .""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(rb"""\\(?:[abfnrtv\\'"]|[0-3][0-7]{0,2}|[4-7][0-7]?(?![0-7])|x[0-9a-fA-F]{2})|(\\)""")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_WORD = re.compile(r"[\w.+-]+", re.ASCII)
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Message:
    """A block. It remembers the fields that were asked for, so that `finish` can name any other."""

    def __init__(self, name: Text, faults: Faults) -> None:
        self.name = name
        self.faults = faults
        self.fields: dict[str, list[Text | Message]] = {}
        self._asked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def at(self, name: str) -> Text:
        """The field's name, placed at its first value or else at this block."""
        value = next(iter(self.fields.get(name, ())), self)
        return Text(name, (value.name if isinstance(value, Message) else value).where)

    def fault(self, name: str, problem: str) -> None:
        self.faults.add(self.at(name), f'"{name}" {problem}')

    def blocks(self, name: str) -> list["Message"]:
        values = self._take(name)
        if any(isinstance(value, Text) for value in values):
            self.fault(name, "should be a block in braces")
        return [value for value in values if isinstance(value, Message)]

    def block(self, name: str) -> "Message":
        """The block, or an empty one."""
        self._once(name)
        return next(iter(self.blocks(name)), Message(self.at(name), self.faults))

    def texts(self, name: str) -> list[Text]:
        values = self._take(name)
        if any(isinstance(value, Message) for value in values):
            self.fault(name, "should be a value, not a block")
        return [value for value in values if isinstance(value, Text)]

    def text(self, name: str) -> Text:
        self._once(name)
        return next(iter(self.texts(name)), Text("", self.name.where))

    def numbers(self, name: str) -> list[float]:
        """Also from one string of numbers, as LBANN writes its means."""
        words = [word for text in self.texts(name) for word in text.split()]
        try:
            numbers = [float(word.lower().removesuffix("f")) for word in words]
            if all(map(math.isfinite, numbers)):
                return numbers
        except ValueError:
            pass
        self.fault(name, f'is "{" ".join(words)}", but should be numeric')
        return []

    def number(self, name: str, default: float = 0) -> float:
        numbers = self.numbers(name)
        if len(numbers) > 1:
            self.fault(name, "should be one number, given once")
        return numbers[0] if numbers else default

    def integer(self, name: str, default: int = 0) -> int:
        text = self.text(name)
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]{1,16}|[1-9][0-9]{0,19})", text):
            return int(text, 0)
        if re.fullmatch(r"-?0[0-7]{0,22}", text):
            return int(text, 8)
        if name in self:
            self.fault(name, f'is "{text}", but should be an integer')
        return default

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.text(name)
        if name in self and text.lower() not in _BOOLEANS:
            self.fault(name, f'is "{text}", but should be true or false')
        return _BOOLEANS.get(text.lower(), default)

    def allow(self, *names: str) -> None:
        """Fields that have no bearing on which samples come, or on their values."""
        self._asked.update(names)

    def inert(self, *names: str, why: str) -> None:
        """Fields that look as if they matter, but did nothing in the program that the file was written for."""
        for name in filter(self._is_set, names):
            logging.getLogger("hpcreader").warning('%s: "%s" has no effect: %s', self.at(name).where, name, why)

    def refuse(self, *names: str, why: str) -> None:
        for name in filter(self._is_set, names):
            self.fault(name, f"cannot be honoured: {why}")

    def finish(self) -> None:
        for name in self.fields:
            if name not in self._asked:
                self.faults.add(self.at(name), unknown(f"{self.name} field", name, self._asked))

    def _take(self, name: str) -> list["Text | Message"]:
        self._asked.add(name)
        return self.fields.get(name, [])

    def _once(self, name: str) -> None:
        if len(self.fields.get(name, ())) > 1:
            self.fault(name, "is repeated")

    def _is_set(self, name: str) -> bool:
        zero = r"|false|f|-?0+(\.0*)?"
        return any(isinstance(v, Message) or not re.fullmatch(zero, v.lower()) for v in self._take(name))


def parse_prototext(text: str, name: str, faults: Faults) -> Message:
    """The file's outermost block. Its paths are relative to the working directory, as in LBANN and Caffe."""
    return _Parser(_tokens(text, name)).message(Text("file", f"{name}:1"), "", 0, faults)


def _tokens(text: str, name: str) -> Iterator[Text]:
    """Ends with an empty token, for ever."""
    line, folder = 1, os.getcwd()
    for match in _TOKEN.finditer(text.replace("\r\n", "\n").replace("\r", "\n")):
        token, where = match[0], f"{name}:{line}"
        if match["space"]:
            line += token.count("\n")
        elif match["string"]:
            yield Text(_unescape(Text(token[1:-1], where)), where, folder, quoted=True)
        else:
            yield Text(token, where, folder)
    while True:
        yield Text("", f"{name}:{line}")


def _unescape(text: Text) -> str:
    raw = text.encode(errors="surrogateescape")
    if any(escape[1] for escape in _ESCAPE.finditer(raw)):
        raise fault(text, f'"{text}" has an unknown escape: write a backslash as \\\\')
    return os.fsdecode(codecs.decode(raw, "unicode_escape").encode("latin-1"))


class _Parser:
    def __init__(self, tokens: Iterator[Text]) -> None:
        self.tokens = tokens
        self.next = next(tokens)
        self.budget = Budget()

    def take(self) -> Text:
        token, self.next = self.next, next(self.tokens)
        return token

    def accept(self, *symbols: str) -> bool:
        found = not self.next.quoted and self.next in symbols
        if found:
            self.take()
        return found

    def expected(self, what: str) -> Exception:
        token = self.next
        found = f'"{token[:40]}"' if token or token.quoted else "the end of the file"
        if token in ("'", '"') and not token.quoted:
            found = "a string that is not closed on its line"
        return fault(token, f"expected {what}, but found {found}")

    def message(self, name: Text, closer: str, depth: int, faults: Faults) -> Message:
        message = Message(name, faults)
        while not self.accept(closer):
            if self.next.quoted or not _NAME.fullmatch(self.next):
                raise self.expected("a field" + (f', or the "{closer}" of "{name}" at {name.where}' if closer else ""))
            field = self.take()
            self.budget.spend(field.where, depth)
            colon = self.accept(":")
            values = message.fields.setdefault(field, [])
            if self.accept("["):
                while not self.accept("]"):
                    self.budget.spend(field.where, depth)
                    values.append(self.value(field, depth, faults))
                    if not self.accept(",") and self.next != "]":
                        raise self.expected('"," or "]"')
            elif colon or self.next in _CLOSERS:
                values.append(self.value(field, depth, faults))
            else:
                raise self.expected(f'":" or "{{" after "{field}"')
            self.accept(";", ",")
        return message

    def value(self, field: Text, depth: int, faults: Faults) -> Text | Message:
        first = self.next
        if first.quoted:
            pieces = []
            while self.next.quoted:
                pieces.append(self.take())
            return Text("".join(pieces), first.where, first.folder, quoted=True)
        if first in _CLOSERS:
            return self.message(Text(field, first.where), _CLOSERS[self.take()], depth + 1, faults)
        if not _WORD.fullmatch(first):
            raise self.expected(f'a value for "{field}" (a path needs quotes)')
        return self.take()
