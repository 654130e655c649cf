"""YAML to a tree. PyYAML only parses: its own typing would turn `010` into 8, and it keeps a repeated key's last."""

import os
from collections.abc import Iterator
from typing import Any

import yaml

from hpcreader.core.errors import ConfigError
from hpcreader.syntax.tree import Budget, Faults, Text, Tree, fault

NULLS = ("", "~", "null", "Null", "NULL")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str, name: str, faults: Faults, *, folder: str | None = None) -> Any:
    """The tree of the file `name`. Faults that leave the rest readable are gathered, and others are raised."""
    try:
        folder = folder or os.path.dirname(os.path.join(os.getcwd(), name))
        return _Builder(yaml.parse(text, _Loader), name, folder, faults).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(text.splitlines()[line : line + 1])[:80]  # as a repr, so that invisible characters show
        hint = f", in {shown!r}" + (": indent with spaces, not tabs" if "\t" in shown else "")
        if (odd := text.find("\N{NO-BREAK SPACE}")) >= 0:
            hint += f" (line {len(text[: odd + 1].splitlines())} has a no-break space: type a plain one)"
        problem = " ".join(filter(None, (error.problem, error.context)))
        raise ConfigError(f"{name}:{line + 1}: is not valid YAML: {problem}{hint}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{name}: is not valid YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    def __init__(self, events: Iterator[Any], name: str, folder: str, faults: Faults) -> None:
        self.events, self.name, self.folder, self.faults = events, name, folder, faults
        self.anchors: dict[str, Any] = {}
        self.budget = Budget()

    def document(self) -> Any:
        tree = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self.value(event, 0)
                if tree is not None and value is not None:
                    raise fault(value, "a second YAML document starts here: a config is one")
                tree = tree if value is None else value
        return tree

    def value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        where = f"{self.name}:{event.start_mark.line + 1}"
        self.budget.spend(where, depth)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise ConfigError(f"{where}: *{event.anchor} is not defined before this: quote it if it is a pattern")
            return self.budget.copy(self.anchors[event.anchor], where, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.faults.add(Text("", where), f'the YAML tag "{event.tag}" is not supported: remove it')
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            quoted = bool(event.style or event.tag)
            is_null = event.value in NULLS and not quoted and not is_key
            value = None if is_null else Text(event.value, where, self.folder, quoted)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.children()]
        else:
            value = self.mapping(where, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, where: str, depth: int) -> Tree:
        own: Tree = {}
        first_at: dict[str, str] = {}
        for event in self.children():
            key = self.value(event, depth, is_key=True)
            if not isinstance(key, Text):
                raise ConfigError(f"{where}: a key should be plain text")
            if key in own:
                self.faults.add(key, f'"{key}" is repeated: it is also at {first_at[key]}')
            first_at.setdefault(key, key.where)
            own[key] = self.value(written := next(self.events), depth)
            key.blank = own[key] is None and getattr(written, "value", None) == ""
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise ConfigError(f'{where}: "<<" should be given a mapping, or a list of them')
            own |= {key: value for key, value in base.items() if key not in own}
        return own
