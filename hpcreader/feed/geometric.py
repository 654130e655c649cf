"""PyTorch Geometric's `Batch`, from fields that are joined already. No Python runs for each graph's tensors."""

from copy import copy
from functools import cache
from typing import Any

import numpy as np
import torch

from hpcreader.feed.batch import Batch, BatchInfo
from hpcreader.formats.dataset.graphs import NODES, GraphLayout, Rule
from hpcreader.formats.dataset.leaves import TEXT, texts_of

#: What a batch of graphs has of every batch's attributes, unless the graphs have their own of that name.
INFO = {"epoch", "step", "global_size", "ids", "names", "source", "valid"}


class GraphBatches:
    def __init__(self, layout: GraphLayout) -> None:
        from torch_geometric.data import Batch as GraphBatch

        self._layout = layout
        self._empty = GraphBatch(_base_cls=layout.kind)  # which takes longer than all the rest, so it is copied
        object.__setattr__(self._empty, "__class__", _with_info(self._empty.__class__))
        self._known = {layout.nodes, *(name for rule in layout.rules.values() for name in (rule.field, rule.steps))}

    def __call__(self, batch: Batch) -> Any:
        layout, offsets, (_, first, stop) = self._layout, batch._offsets, batch._samples
        places = np.arange(stop - first + 1)
        each, unshifted = torch.from_numpy(places), torch.from_numpy(np.zeros(stop - first, np.int64))
        values, slices, shifts, hidden = {}, {}, dict[str, Any](), {"_num_graphs": stop - first}
        for key, rule in layout.rules.items():
            if rule.field in batch:  # unless a `call` has dropped it
                slices[key] = offsets.get(rule.field, each)
                values[key], shifts[key] = _attribute(rule, batch, slices[key])
                if rule.shift != "steps" and rule.form in ("tensor", "number"):
                    shifts[key] = offsets[layout.nodes or ""][:-1] if rule.shift == "nodes" else unshifted
        for key in () if layout.path else batch.keys() - self._known:  # which a `call` has added
            values[key], slices[key], shifts[key] = batch[key], each, None
        if layout.nodes in offsets:
            starts, device = offsets[layout.nodes].numpy(), batch[layout.nodes].device
            counts = starts[1:] - starts[:-1]
            values["batch"] = torch.from_numpy(places[:-1].repeat(counts)).to(device)
            values["ptr"] = torch.from_numpy(starts.copy()).to(device)
            if layout.states_nodes:
                values[NODES], hidden["_num_nodes"] = starts.item(-1), counts.tolist()
        graphs, info = copy(self._empty), BatchInfo()
        vars(info).update(vars(batch))
        vars(graphs)["_info"] = info
        vars(graphs._store).update(hidden, _slice_dict=slices, _inc_dict=shifts)
        graphs._store._mapping.update(values)
        return graphs


def _attribute(rule: Rule, batch: Batch, starts: torch.Tensor) -> tuple[Any, torch.Tensor | None]:
    """Its value, and by how much each graph's part was shifted here."""
    column, shifts = batch[rule.field], None
    if rule.form == "text":
        return [text.decode(*TEXT) for text in texts_of(column)], None
    if rule.form in ("array", "list"):
        return [each.tolist() if rule.form == "list" else each.numpy(force=True)[()] for each in column], None
    if rule.form == "number" and column.is_floating_point():
        column = column.to(torch.get_default_dtype())
    if rule.shift == "steps":
        steps = batch[rule.steps]
        shifts = steps.cumsum(0) - steps
        axes = column.ndim - (rule.axis is None)  # of one graph's value
        added = shifts.view(len(shifts), *[1] * (axes + 1 - shifts.ndim), *shifts.shape[1:])
        if rule.axis is not None:
            counts = starts.diff().to(column.device)
            added = added.squeeze(1 + rule.axis).repeat_interleave(counts, 0, output_size=len(column))
        column = column + added
    return _moved(column, rule.axis) if rule.axis else column, shifts


def _moved(column: torch.Tensor, axis: int) -> torch.Tensor:
    """NumPy is several times quicker than torch at turning pairs into two rows."""
    moved = column.movedim(0, axis)
    return torch.from_numpy(np.ascontiguousarray(moved.numpy())) if moved.is_cpu else moved.contiguous()


@cache
def _with_info(kind: Any) -> type:
    """It has the same bases, by which PyTorch Geometric takes a batch apart and pickles it."""
    usual = kind.__getattr__

    def find(self: Any, name: str) -> Any:
        if name not in INFO or name in self._store or "_info" not in vars(self):
            return usual(self, name)
        value = getattr(self._info, name)
        return value.to(self.ptr.device) if name == "valid" and "ptr" in self._store else value

    return type(kind)(kind.__name__, kind.__bases__, {"__getattr__": find})
