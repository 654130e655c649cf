"""A config as the YAML that loads to it, without what the loader would fill in."""

from typing import Any

import yaml

from hpcreader.config import keys
from hpcreader.config.mixes import ROLE_KEYS
from hpcreader.config.model import Config, Reader
from hpcreader.config.paths import escape_path
from hpcreader.config.readers import defaults, needs_shuffle_key
from hpcreader.config.transform_specs import FILE_ARGUMENTS, FLOAT, TAKE_FILES, names_a_file
from hpcreader.syntax.tree import Tree


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


# PyYAML would leave the text "1e3" unquoted, as it does not take it for a number.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", FLOAT, list("+-.0123456789"))


def to_yaml(config: Config) -> str:
    tree = {"data_reader": to_tree(config)}
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def to_tree(config: Config) -> Tree:
    top = config.model_dump(mode="json", exclude_defaults=True, exclude={"reader"})
    if config.run_record:
        top["run_record"] = escape_path(config.run_record)
    roles = {reader.role for reader in config.reader}
    return top | {"reader": [_reader(reader, roles) for reader in config.reader]}


def _reader(reader: Reader, roles: set[str]) -> Tree:
    implied = Reader(name=reader.name, **defaults(reader.name, reader.role))
    changed = {key for key, value in reader if value != getattr(implied, key)} - {"where"}
    if needs_shuffle_key(reader.role, roles):
        changed.add("shuffle")
    values = {**dict(reader), **reader.model_dump(mode="json", exclude_defaults=True)}
    tree = {key: values[key] for key in Reader.model_fields if key in {"name", "role", *changed}}
    tree |= {key: escape_path(tree[key]) for key in keys.PATHS if key in tree}
    if reader.mix:
        tree["mix"] = [{k: v for k, v in _reader(part, roles).items() if k not in ROLE_KEYS} for part in reader.mix]
    if isinstance(reader.exclude, str):
        tree["exclude"] = escape_path(reader.exclude)
    for key in "shard", "batch_budget":  # whose keys are required, even where they have the model's defaults
        if key in tree:
            tree[key] = getattr(reader, key).model_dump(mode="json", exclude_none=True)
    for spec in tree.get("fields", {}).values():
        spec |= {"file": escape_path(spec["file"])} if "file" in spec else {}
    return tree | {key: [_transform(spec) for spec in tree[key]] for key in keys.TRANSFORMS if key in tree}


def _transform(spec: Tree) -> Tree | str:
    args = spec.get("args", {})
    args |= {
        key: escape_path(args[key])
        for key in FILE_ARGUMENTS
        if spec["name"] in TAKE_FILES and names_a_file(key, args.get(key))
    }
    return {spec["name"]: args} if args else spec["name"]
