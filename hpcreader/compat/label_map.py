"""SSD's label map: `item { name: "fox" label: 1 }` for each class."""

from hpcreader.compat.prototext import parse_prototext
from hpcreader.core.errors import ConfigError
from hpcreader.syntax.tree import Faults, read_text


def read_label_map(path: str) -> dict[str, int]:
    """Class names to numbers. Several names may share a number, but a name has only one."""
    faults = Faults()
    labels: dict[str, int] = {}
    file = parse_prototext(read_text(path), path, faults)
    for item in file.blocks("item"):
        name, label = str(item.text("name")).strip(), item.integer("label")
        item.allow("display_name")
        item.finish()
        if not name or "label" not in item:
            faults.add(item.name, 'an item needs a "name" and a "label"')
        elif not 0 <= label < 2**31:
            item.fault("label", f"is {label}, but should be from 0 to {2**31 - 1}")
        elif labels.setdefault(name, label) != label:
            item.fault("label", f'is {label}, but an earlier item gives "{name}" the label {labels[name]}')
    file.finish()
    faults.raise_any()
    if not labels:
        raise ConfigError(f'{path}: the label map has no entries such as item {{ name: "fox" label: 1 }}')
    return labels
