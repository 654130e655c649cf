"""The three ways to write `fields`: a list of paths, names with paths, and names with whole specs."""

from collections import Counter

from hpcreader.config.model import FieldSpec
from hpcreader.config.paths import resolve_path
from hpcreader.config.sections import section
from hpcreader.syntax.tree import Faults
from hpcreader.syntax.validate import show, validate


def field_specs(fields: object, at: object, faults: Faults) -> dict[str, FieldSpec]:
    if isinstance(fields, list) and all(isinstance(path, str) for path in fields):
        for path, count in Counter(fields).items():
            if count > 1:
                faults.add(path, f'the field "{path}" is repeated')
        fields = dict.fromkeys(fields)
    if not isinstance(fields, dict) or not fields:
        faults.add(at, f'"fields" is {show(fields)}, but should be a list of paths, or a mapping from names to paths')
        return {}
    return {str(name): _spec(spec or {}, name, faults, default_path=name) for name, spec in fields.items()}


def _spec(written: object, name: str, faults: Faults, default_path: str | None = None) -> FieldSpec:
    if isinstance(written, str):
        return FieldSpec(path=str(written))
    tree = section(written, FieldSpec.model_fields, "field", faults, name)
    if "file" in tree:
        with faults.catching(name):
            tree["file"] = resolve_path(tree.pop("file"))
    if "column" in tree or "file" in tree:
        pass  # with no path, the file decides: its only array, or the one of this name
    elif "pack" not in tree:
        if not tree.setdefault("path", default_path):
            faults.add(name, f'each member of the pack "{name}" needs a "path"')
    elif "path" in tree:
        faults.add(name, f'the field "{name}" has both "path" and "pack": keep one')
        del tree["pack"]
    elif isinstance(tree["pack"], list) and tree["pack"]:
        tree["pack"] = [_spec(member, name, faults) for member in tree["pack"]]
    else:
        faults.add(name, f'the "pack" of "{name}" should be a list of paths or fields')
        del tree["pack"]
    spec = validate(FieldSpec, tree, faults)
    if spec.exclude and not (spec.path or "").endswith("*"):
        faults.add(name, f'the field "{name}" has "exclude", which needs a path such as "group/*"')
    return spec
