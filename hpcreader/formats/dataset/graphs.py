"""Graphs of PyTorch Geometric as fields that a batch joins, by the rules of their own `__cat_dim__` and `__inc__`."""

import sys
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Fields, Sample
from hpcreader.formats.dataset.leaves import Path, array_of, name_of
from hpcreader.formats.dataset.widths import StartAgain

NODES = "num_nodes"  # also a field with a byte for each node, where no attribute is sure to have a row for each
OF_NODES = ("x", "pos")

#: Tensors and numbers become one tensor. The others stay a list, with an item for each graph.
Form = Literal["tensor", "number", "text", "array", "list"]


def is_graph(value: Any) -> bool:
    module = sys.modules.get("torch_geometric.data.data")
    return module is not None and isinstance(value, module.BaseData)


class Attribute(NamedTuple):
    values: np.ndarray  # with the axis first along which graphs are joined
    form: Form
    axis: int | None  # where that axis belongs; None if the graphs' values are stacked
    step: np.ndarray  # what it adds to the values of the graphs after it
    numbers_nodes: bool  # its values are those of the graph's nodes, and its step is their count


@dataclass(frozen=True)
class Graph:
    kind: type
    nodes: int | None
    states_nodes: bool
    attributes: dict[str, Attribute]

    @classmethod
    def of(cls, path: Path, data: Any) -> "Graph":
        module = sys.modules["torch_geometric.data"]
        if not isinstance(data, module.Data) or isinstance(data, module.Batch):
            remedy = ": convert it with to_homogeneous()" * isinstance(data, module.HeteroData)
            raise DataError(f"a {type(data).__name__} cannot be stored, but only PyTorch Geometric's Data{remedy}")
        [store] = data.stores
        nodes = int(store.num_nodes or 0) if store.can_infer_num_nodes else None
        keys = [key for key in store if key not in (NODES, "ptr")]
        return cls(type(data), nodes, NODES in store, {key: _attribute((*path, key), data, nodes) for key in keys})

    def parts(self, path: Path) -> dict[Path, Any]:
        """For a digest."""
        steps = {(*path, key, "step"): each.step for key, each in self.attributes.items()}
        return {(*path, key): each.values for key, each in self.attributes.items()} | steps | {path: [self.nodes]}

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Graph":
        return replace(self, attributes={k: e._replace(values=change(e.values)) for k, e in self.attributes.items()})


def _attribute(path: Path, data: Any, nodes: int | None) -> Attribute:
    torch, key, [store] = sys.modules["torch"], path[-1], data.stores
    value, axis = store[key], None
    if type(value) in (torch.Tensor, torch.nn.Parameter) or type(value) is np.float64:
        form: Form = "tensor"
    elif type(value) in (bool, int, float):
        form = "number"
    elif isinstance(value, str):
        form = "text"
    elif isinstance(value, np.ndarray | np.generic):
        form = "array"
    elif type(value) is list and not any(isinstance(each, torch.Tensor | str) for each in value):
        form = "list"
    else:
        raise DataError(
            f'the graph\'s "{key}" is a {type(value).__name__} that cannot be stored: make it a plain tensor, a '
            "number, text, an array or a list of numbers, or delete it"
        )
    values = array_of(path, value)
    step = array_of(path, data.__inc__(key, value, store) if form in ("tensor", "number") else 0)
    if form == "tensor" and values.ndim and (axis := data.__cat_dim__(key, value, store)) is not None:
        axis %= values.ndim
        if step.ndim > values.ndim or (step.ndim >= values.ndim - axis and step.shape[axis - values.ndim] != 1):
            raise DataError(f'__inc__ gives "{key}" steps of the shape {step.shape}, which vary along __cat_dim__')
        values = np.ascontiguousarray(np.moveaxis(values, axis, 0)) if axis else values
    counts = axis is not None and values.dtype in (np.int32, np.int64) and not step.ndim and step == nodes
    return Attribute(values, form, axis, step, counts and (not values.size or 0 <= values.min() <= values.max() < step))


class Rule(NamedTuple):
    """How one attribute makes a batch's."""

    field: str
    form: Form
    axis: int | None
    #: By the nodes before it, which the reader does as it fetches; or by the sum of steps, which are a field too.
    shift: Literal["none", "nodes", "steps"]

    @property
    def steps(self) -> str:
        return f"{self.field}/step"


class GraphLayout:
    """It is judged from some graphs. A later one that fits only a more general rule makes the job start again."""

    def __init__(self, path: Path, examples: Sequence[Graph]) -> None:
        self.path, self._examples, first = path, examples, examples[0]
        self.kind, self.states_nodes = first.kind, first.states_nodes
        self.irregular: set[str] = set()
        for each in examples:
            self._check_alike(each)
        self.allow_for(set())

    def allow_for(self, irregular: Set[str]) -> None:
        """These are names of fields. `Rule.steps` or `NODES` among them means that it is needed."""
        self.irregular = self.irregular | irregular
        counter = name_of((*self.path, NODES))
        keys = [key for key in OF_NODES if all(_has_a_row_a_node(each, key) for each in self._examples)]
        self._node_key = keys[0] if keys and not self.states_nodes and counter not in self.irregular else None
        #: The field with a row for each node.
        self.nodes = None if self._examples[0].nodes is None else name_of((*self.path, self._node_key or NODES))
        self.rules = {key: self._rule(key) for key in self._examples[0].attributes}

    def sample(self, graph: Graph) -> Sample:
        self._check_alike(graph)
        sample = {}
        for key, rule in self.rules.items():
            each = graph.attributes[key]
            sample[rule.field] = each.values
            if rule.shift == "steps":
                sample[rule.steps] = each.step
            elif not each.numbers_nodes if rule.shift == "nodes" else each.step.any():
                self._start_again(rule.steps)
        if self.nodes and not self._node_key:
            sample[self.nodes] = np.zeros(graph.nodes or 0, np.uint8)
        elif self._node_key and not _has_a_row_a_node(graph, self._node_key):
            self._start_again(name_of((*self.path, NODES)))
        return sample

    def marked(self, fields: Fields) -> Fields:
        joined = {rule.field: rule.shift for rule in self.rules.values() if rule.axis is not None}
        joined |= {self.nodes: "none"} if self.nodes and not self._node_key else {}
        return fields | {
            name: replace(fields[name], concat=True, index_into=self.nodes if shift == "nodes" else None)
            for name, shift in joined.items()
        }

    def _rule(self, key: str) -> Rule:
        seen = [each.attributes[key] for each in self._examples]
        rule = Rule(name_of((*self.path, key)), seen[0].form, seen[0].axis, "steps")
        if rule.steps in self.irregular:
            return rule
        if not any(each.step.any() for each in seen):
            return rule._replace(shift="none")
        return rule._replace(shift="nodes") if all(each.numbers_nodes for each in seen) else rule

    def _start_again(self, field: str) -> None:
        self.irregular = self.irregular | {field}
        raise StartAgain(f'the graph needs a field "{field}", as no earlier one did')

    def _check_alike(self, graph: Graph) -> None:
        first = self._examples[0]
        if graph.attributes.keys() != first.attributes.keys() or graph.states_nodes != first.states_nodes:
            ours, theirs = ([*sorted(each.attributes), *[NODES] * each.states_nodes] for each in (graph, first))
            raise DataError(f"one graph has the attributes {ours}, and another {theirs}: give them all the same")
        for key, each in graph.attributes.items():
            if (each.form, each.axis) != (first.attributes[key].form, first.attributes[key].axis):
                raise DataError(f'the graphs\' "{key}" must be of one kind and one number of axes in all of them')


def _has_a_row_a_node(graph: Graph, key: str) -> bool:
    each = graph.attributes.get(key)
    return each is not None and each.axis is not None and len(each.values) == graph.nodes
