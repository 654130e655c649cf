"""LBANN's data schema and experiment schema, as fields."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, PositiveInt

from hpcreader.core.errors import ConfigError, unknown
from hpcreader.syntax.tree import Faults, Text, Tree, key_in, placed, read_text, where_is
from hpcreader.syntax.validate import known_keys, validate
from hpcreader.syntax.yaml_text import parse_yaml

_TYPES = {"float": "float32", "double": "float64", "int": "int32", "long": "int64"}
_CHANNELS_LAST, _CHANNELS_FIRST = ("hwc", "dhwc"), ("chw", "cdhw")
_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])

Path = tuple[Text, ...]


class Directives(BaseModel, frozen=True, allow_inf_nan=False):
    pack: str | None = None
    ordering: int | None = None
    coerce: str | None = None
    scale: Annotated[tuple[float, ...], _Listed] = ()
    bias: Annotated[tuple[float, ...], _Listed] = ()
    channels: PositiveInt | None = None
    dims: Annotated[tuple[PositiveInt, ...], _Listed] = ()
    layout: str = ""
    transpose: str = ""
    hwc: Any = None  # older releases' way to ask for the transpose


def schema_fields(data_schema: str, experiment_schema: str, faults: Faults) -> Tree:
    stored = _read(data_schema, faults)
    below: dict[Path, list[Path]] = {}
    for path in stored:
        for depth in range(len(path) + 1):
            below.setdefault(path[:depth], []).append(path)
    selected: dict[Path, Tree] = {}
    for chosen, wanted in _read(experiment_schema, faults).items():
        if chosen not in below:
            names = ("/".join(path) for path in below if len(path) == len(chosen))
            faults.add(chosen[-1], f"{unknown('field', '/'.join(chosen), names)} in {data_schema}")
        selected |= {path: _merged(stored[path], wanted) for path in below.get(chosen, ()) if path}

    fields: Tree = {}
    packs: dict[Text, list[tuple[float, Tree]]] = {}
    for path, written in selected.items():
        directives = validate(Directives, written, faults)
        name = Text("/".join(path), path[-1].where)
        spec = _spec(name, directives, written, faults)
        if directives.pack:
            ordering = float("inf") if directives.ordering is None else directives.ordering
            packs.setdefault(written["pack"], []).append((ordering, spec))
        else:
            fields[name] = _shaped(spec, directives)
    for name, members in packs.items():
        if name in fields:
            faults.add(name, f'the pack "{name}" has the name of a field that is not packed')
        fields[name] = {"pack": [spec for _, spec in sorted(members, key=lambda member: member[0])]}
    return placed(fields, Text("", experiment_schema))


def _read(path: str, faults: Faults) -> dict[Path, Tree]:
    root = parse_yaml(read_text(path), path, faults)
    if not isinstance(root, dict):
        raise ConfigError(f"{path} should be a schema: a mapping that mirrors one sample's group")
    return dict(_leaves(root, (), {}, faults))


def _leaves(node: Tree, path: Path, inherited: Tree, faults: Faults) -> Iterator[tuple[Path, Tree]]:
    """Each leaf with its directives, those of its ancestors included."""
    inline = {key: value for key, value in node.items() if not isinstance(value, dict | None) and key != "metadata"}
    for written in (inline, node.get("metadata") or {}):  # LBANN's manual also puts them straight under a field
        inherited = _merged(inherited, known_keys(written, Directives.model_fields, "metadata", faults))
    children = [key for key in node if key != "metadata" and key not in inline]
    if not children:
        yield path, inherited
    for key in children:
        parts = (Text(part, where_is(key)) for part in key.strip("/").split("/"))
        yield from _leaves(node[key] or {}, (*path, *parts), inherited, faults)


def _merged(old: Tree, new: Tree) -> Tree:
    return {key: value for key, value in old.items() if key not in new} | new


def _spec(name: Text, directives: Directives, written: Tree, faults: Faults) -> Tree:
    channels = directives.channels or 1
    spec: Tree = {"path": name}
    if directives.coerce:
        dtype = directives.coerce.lower()
        spec["dtype"] = Text(_TYPES.get(dtype, dtype), written["coerce"].where)
    for key, values in (("scale", directives.scale), ("bias", directives.bias)):
        if len(values) not in (0, 1, channels):
            faults.add(key_in(written, key), f'"{key}" has {len(values)} values, but "{name}" has {channels} channels')
        elif len(values) > 1:
            spec |= {"shape": [-1, channels], key: values}  # LBANN counts channels along the flat array
        elif values:
            spec[key] = values[0]

    layout, wanted = directives.layout.lower(), directives.transpose.lower()
    for key, value in (("layout", layout), ("transpose", wanted)):
        if value and value not in _CHANNELS_LAST + _CHANNELS_FIRST:
            faults.add(key_in(written, key), unknown(key, value, _CHANNELS_LAST + _CHANNELS_FIRST))
    if "hwc" in written and not layout:
        layout, wanted = "hwc", wanted or "chw"
    if channels > 1 and layout in _CHANNELS_LAST and wanted in _CHANNELS_FIRST:
        dims = directives.dims or (-1,)
        spec |= {"shape": [*dims, channels], "transpose": [len(dims), *range(len(dims))]}
    elif channels > 1 and wanted not in ("", layout):
        faults.add(key_in(written, "transpose"), '"transpose" can only be chw or cdhw, from a "layout" of hwc or dhwc')
    return spec


def _shaped(spec: Tree, directives: Directives) -> Tree:
    """A field outside any pack is flat, or has its channels first."""
    if "transpose" in spec:
        return spec
    shape = [directives.channels, *(directives.dims or [-1])] if directives.channels else [-1]
    return {"pack": [spec], "shape": shape} if "shape" in spec else spec | {"shape": shape}
