"""From a file or a dict, and overrides, to the config."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hpcreader.config import keys
from hpcreader.config.model import SPLITS, Config, DataStore, Reader
from hpcreader.config.overrides import Overrides, apply_overrides
from hpcreader.config.paths import anchor_path, escape_path, resolve_path
from hpcreader.config.readers import build_reader, needs_shuffle_key, rivals_in
from hpcreader.config.sections import section
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.syntax.tree import Budget, Faults, Text, Tree, key_in, read_text
from hpcreader.syntax.validate import validate
from hpcreader.syntax.yaml_text import parse_yaml

PROTOTEXT_SUFFIXES = (".prototext", ".prototxt", ".pbtxt", ".textproto")
_PROTOTEXT_BLOCK = re.compile(r"^[ \t]*+(data_reader|layers?)\s*+\{", re.MULTILINE)


def load_config(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    trainer: int | None = None,
) -> Config:
    """Read YAML, an LBANN prototext, a Caffe net or a dict. One `ConfigError` has all the faults, a line each.

    `trainer` names the list of a reader with `sample_list_per_trainer`, unless the config has a `trainer` key.
    """
    faults = Faults()
    with faults.catching():
        top = _read(source, faults)
        apply_overrides(top, overrides or (), faults)
        config = _build(top, trainer, faults)
    faults.raise_any()
    return config


def _read(source: object, faults: Faults) -> Tree:
    """What stands under `data_reader`."""
    if isinstance(source, Mapping):
        name, tree = "config", Budget().copy(source, "config")
    elif isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        text = read_text(name)
        if name.lower().endswith(PROTOTEXT_SUFFIXES) or _PROTOTEXT_BLOCK.search(text):
            return _compile(text, name, faults)
        tree = parse_yaml(text, name, faults)
    else:
        raise ConfigError(f"a config is a file's path or a dict, not {type(source).__name__}")
    if isinstance(tree, dict) and "data_reader" in tree:
        for key in tree:
            if key in keys.TOP_KEYS:
                faults.add(key, f'"{key}" belongs under "data_reader"')
            elif key != "data_reader":
                faults.add(key, unknown("key", key, ["data_reader"]))
        tree = tree["data_reader"]
    if not isinstance(tree, dict) or not tree:
        raise ConfigError(f'{name}: should hold "data_reader", with a list of readers under its key "reader"')
    return tree


def _compile(text: str, name: str, faults: Faults) -> Tree:
    from hpcreader.compat.caffe import caffe_config
    from hpcreader.compat.lbann.experiment import lbann_config
    from hpcreader.compat.prototext import parse_prototext

    file = parse_prototext(text, name, faults)
    if "data_reader" in file:
        return lbann_config(file, Text(escape_path(os.path.join(os.getcwd(), name)), f"{name}:1"))
    if "layer" in file or "layers" in file:
        return caffe_config(file)
    raise ConfigError(f'{name}: has neither the "data_reader" block of LBANN nor the layers of a Caffe net')


def _build(written: Tree, trainer: int | None, faults: Faults) -> Config:
    if "data_reader" in written:
        faults.add(key_in(written, "data_reader"), '"data_reader" is inside itself')
        del written["data_reader"]
    top = section(written, keys.TOP_KEYS, "data_reader", faults)
    shared = validate(keys.Shared, top if "trainer" in top else top | {"trainer": trainer}, faults)
    for key, message in rivals_in(top):
        faults.add(key, message)

    entries = top.get("reader")
    if not isinstance(entries, list) or not entries:
        at = key_in(top, "reader") if "reader" in top else written
        faults.add(at, '"reader" should be a list of readers: start each with "- name: ..."')
        entries = []
    built = [(reader, entry) for entry in entries if (reader := build_reader(entry, top, shared, faults))]
    readers = [reader for reader, _ in built]
    _check_roles(readers, faults)
    roles = {reader.role for reader in readers}
    for reader, entry in built:
        if entry.get("shuffle") is None and needs_shuffle_key(reader.role, roles):
            faults.add(
                key_in(entry, "role"),
                f'only the role "train" is shuffled by default: rename "{reader.role}" to that, or give it "shuffle"',
            )

    store = section(top.get("data_store", {}), keys.STORE_KEYS, "data_store", faults, key_in(top, "data_store"))
    for tree, key, resolve in ((top, "run_record", resolve_path), (store, "spill_dir", anchor_path)):
        if key in tree:
            with faults.catching(key_in(tree, key)):
                tree[key] = resolve(tree.pop(key))
    settings = validate(DataStore, store, faults)
    for fault in _background_faults(settings, readers):
        faults.add(key_in(store, "preload"), f'"preload: background" cannot go with {fault}: remove one of them')
    return validate(Config, top | {"reader": readers, "data_store": settings}, faults)


def _background_faults(settings: DataStore, readers: list[Reader]) -> Iterator[str]:
    if settings.preload != "background":
        return
    if settings.copies == "node":
        yield '"copies: node", which copies the store once it is full'
    if any(part.max_bad_samples for reader in readers for part in reader.parts):
        yield '"max_bad_samples", since the holes in the first batch depend on every file ("exclude" does not)'
    if any(reader.name == "dataset" for reader in readers):
        yield "hpcreader.cache, which must see that no item draws from the generators that training uses"


def _check_roles(readers: list[Reader], faults: Faults) -> None:
    makers: dict[str, str] = {}
    for reader in readers:
        made = [(reader.role, "the reader"), *((role, f'"{SPLITS[role]}"') for role in reader.splits)]
        for role, maker in made:
            if role in makers:
                faults.add(
                    Text("", reader.where), f'the role "{role}" is made twice: by {maker} here, and {makers[role]}'
                )
            makers.setdefault(role, f"by {maker} at {reader.where}")
