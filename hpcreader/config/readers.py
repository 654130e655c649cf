"""One entry of `reader`: its paths resolved, its defaults filled in and its contradictions refused."""

from collections.abc import Collection, Iterator
from itertools import chain

from hpcreader.config import keys
from hpcreader.config.field_specs import field_specs
from hpcreader.config.formats import FORMATS, format_of, reader_name
from hpcreader.config.mixes import ROLE_KEYS, epoch_faults, parts_of
from hpcreader.config.model import SPLITS, BatchBudget, Reader, Shard, Stored, Window
from hpcreader.config.paths import resolve_path, trainer_path
from hpcreader.config.sample_faults import sample_faults
from hpcreader.config.sections import section
from hpcreader.config.transform_specs import transform_specs
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.syntax.tree import Faults, Tree, key_in, where_is
from hpcreader.syntax.validate import validate

REQUIRED = {"shard": ("grid",), "batch_budget": ("field", "max", "packs_per_step")}
_ROLES = ("train", "validate", "test", "tournament")


def build_reader(
    written: object, top: Tree, shared: keys.Shared, faults: Faults, is_part: bool = False
) -> Reader | None:
    if isinstance(written, dict) and written.get("mix") is not None:
        return _build_mix(written, top, shared, faults)
    tree = section(written, keys.READER_KEYS, "reader", faults, key_in(top, "reader"))
    if not isinstance(written, dict):
        return None
    name = _kind(tree, written, faults)
    if name:
        for at, message in _contradictions(name, tree, top):
            faults.add(key_in(tree, at) if at else written, message)
    _resolve_paths(tree, shared.trainer, faults)
    with faults.catching(tree.get("name")):
        tree |= _compiled_fields(tree, faults)
    if tree.get("fields") is not None:
        tree["fields"] = field_specs(tree["fields"], key_in(tree, "fields"), faults)
    for key in keys.TRANSFORMS:
        if key in tree:
            tree[key] = transform_specs(tree[key], key_in(tree, key), faults)
    if str(tree.get("role")).lower() in _ROLES:
        tree["role"] = tree["role"].lower()

    implied = defaults(name, tree.get("role", "train"))
    if tree.keys().isdisjoint(keys.BATCH_SIZES):
        implied |= {key: getattr(shared, key) for key in keys.BATCH_SIZES}
    tree |= {key: value for key, value in implied.items() if key not in tree}
    for key, model in ("window", Window), ("shard", Shard), ("stored", Stored), ("batch_budget", BatchBudget):
        if tree.get(key) is not None:
            given = section(tree[key], model.model_fields, key, faults, key_in(tree, key))
            if missing := [each for each in REQUIRED.get(key, ()) if each not in given]:
                faults.add(key_in(tree, key), f'"{key}" needs "{missing[0]}"')
            tree[key] = validate(model, given, faults)
    if isinstance(tree.get("exclude"), str):
        with faults.catching(key_in(tree, "exclude")):
            tree["exclude"] = resolve_path(tree.pop("exclude"))
    reader = validate(Reader, tree | {"name": name or "", "where": where_is(tree.get("name") or written)}, faults)
    found = _impossible_values(reader), sample_faults(reader), epoch_faults(reader, is_part)
    for at, message in chain(*found, _format_faults(reader) if name else ()):
        faults.add(key_in(tree, at), message)
    return reader


def _build_mix(written: Tree, top: Tree, shared: keys.Shared, faults: Faults) -> Reader | None:
    """The reader itself keeps only the keys of the role. Everything else is in its parts."""
    trees = parts_of(written, faults)
    parts = [part for tree in trees if (part := build_reader(tree, top, shared, faults, is_part=True))]
    if not parts:
        return None
    own = {key: written[key] for key in ("exclude", "samples_per_epoch") if key in written}
    whole = build_reader(trees[0] | own, top, shared, faults, is_part=True)
    reader = Reader(name=parts[0].name, mix=tuple(parts), where=parts[0].where)
    reader = reader.model_copy(update={key: getattr(whole, key) for key in ROLE_KEYS if key != "mix"})
    for at, message in epoch_faults(reader, is_part=False):
        faults.add(key_in(written, at), message)
    return reader


def defaults(name: str | None, role: str) -> Tree:
    """Those that depend on other keys."""
    return {"shuffle": role == "train", **(format_of(name).defaults if name else {})}


def needs_shuffle_key(role: str, roles: Collection[str]) -> bool:
    """Whether a role such as "training" seems to stand in for "train", which alone is shuffled by default."""
    return "train" in role.lower() and "train" not in roles


def _compiled_fields(tree: Tree, faults: Faults) -> Tree:
    """LBANN's ways to write `fields`."""
    if all(map(tree.get, keys.SCHEMAS)):
        from hpcreader.compat.lbann.schemas import schema_fields

        return {"fields": schema_fields(tree[keys.SCHEMAS[0]], tree[keys.SCHEMAS[1]], faults) or None}
    if tree.get(keys.METADATA):
        from hpcreader.compat.lbann.jag import jag_fields

        return {"fields": jag_fields(tree[keys.METADATA], faults) or None}
    return {}


def _kind(tree: Tree, written: Tree, faults: Faults) -> str | None:
    try:
        if name := reader_name(str(tree.get("name", ""))):
            return name
    except ConfigError as error:  # a user's own
        faults.add(key_in(tree, "name"), str(error))
        return None
    if "name" in tree:
        faults.add(key_in(tree, "name"), unknown("reader", str(tree["name"]), FORMATS))
    else:
        faults.add(written, f'the reader needs a "name": one of {", ".join(sorted(FORMATS))}')
    return None


def _contradictions(name: str, tree: Tree, top: Tree) -> Iterator[tuple[str | None, str]]:
    foreign = keys.foreign_keys(format_of(name))
    for key in tree:
        if key in foreign:
            yield key, f'"{key}" has no meaning for the {name} reader: remove it'
    yield from rivals_in(tree)
    for first, second in (keys.SCHEMAS, reversed(keys.SCHEMAS)):
        if first in tree and second not in tree:
            yield first, f'"{first}" needs "{second}"'
    if not any(key in tree or key in top for key in keys.BATCH_SIZES):
        yield None, 'the reader has no batch size: give "mini_batch_size" or "batch_size_per_rank", here or by --set'
    if format_of(name).grammar and tree.keys().isdisjoint(keys.LISTS):
        yield None, 'the reader has no samples: give "sample_list", "data_filename" or "data_file_pattern"'
    if "data_file_pattern" in tree and "data_filedir" not in tree:
        yield "data_file_pattern", '"data_file_pattern" needs "data_filedir", the folder to look in'
    if getattr(key_in(tree, "split_seed"), "blank", False) and tree.keys() & {*keys.SUBSETS, *SPLITS.values()}:
        yield "split_seed", '"split_seed" has no value: write a number to pick at random, or null to keep list order'
    if "validation_transforms" in tree and tree.keys().isdisjoint(SPLITS.values()):
        yield "validation_transforms", '"validation_transforms" needs "validation_fraction"'


def rivals_in(tree: Tree) -> Iterator[tuple[str, str]]:
    for rivals in keys.RIVALS:
        given = [key for key in tree if key in rivals]
        if len(given) > 1:
            yield given[1], f'"{given[0]}" and "{given[1]}" are both given: keep one'


def _impossible_values(reader: Reader) -> Iterator[tuple[str, str]]:
    if reader.fraction_of_data_to_use == 0:
        yield "fraction_of_data_to_use", '"fraction_of_data_to_use" is 0, which leaves no sample'
    if sum(reader.splits.values()) >= 1:
        key = SPLITS[next(iter(reader.splits))]
        yield key, f'"{key}" leaves no sample for the role "{reader.role}"'
    if not reader.role:
        yield "role", '"role" is empty'


def _format_faults(reader: Reader) -> Iterator[tuple[str, str]]:
    kind = format_of(reader.name)
    if kind.holds_arrays and reader.sample and reader.sample not in kind.samples:
        choices = " or ".join(kind.samples)
        yield "sample", f'the files of the {reader.name} reader have no {reader.sample}s: "sample" should be {choices}'
    yield from kind.check(reader)


def _resolve_paths(tree: Tree, trainer: int | None, faults: Faults) -> None:
    for key in [key for key in tree if key in keys.PATHS]:
        path = None
        with faults.catching(key):
            path = resolve_path(tree[key])
        tree[key] = path
    if validate(keys.PerTrainer, tree, faults).sample_list_per_trainer:
        at = key_in(tree, "sample_list_per_trainer")
        if "sample_list" not in tree:
            faults.add(at, '"sample_list_per_trainer" needs "sample_list"')
        elif trainer is None:
            faults.add(at, '"sample_list_per_trainer" needs the key "trainer", as in --set trainer=0')
        elif tree["sample_list"]:
            tree["sample_list"] = trainer_path(tree["sample_list"], trainer)
