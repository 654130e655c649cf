"""What a step gives one rank."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch


class BatchInfo:
    """The attributes of a batch, whatever container it is."""

    epoch: int
    step: int
    global_size: int  # the step's samples over all ranks, not counting padding
    #: The fetch's ids and validity, this batch's span of them, and what names them. Few loops ask, so they wait.
    _samples: tuple[np.ndarray, np.ndarray | None, int, int, Callable[[np.ndarray], list[str]]]

    @cached_property
    def ids(self) -> torch.Tensor:
        """Each sample's place in the whole list: int64, on the CPU."""
        ids, _, first, stop, _ = self._samples
        return torch.from_numpy(ids[first:stop].copy())

    @cached_property
    def names(self) -> list[str]:
        ids, _, first, stop, names_of = self._samples
        return names_of(ids[first:stop])

    @property
    def valid(self) -> torch.Tensor:
        """False for each sample that `last_batch: pad` repeated. On the device of the fields."""
        tensors: list[torch.Tensor] = []
        _map_tensors(tensors.append, self)
        return self._valid.to(tensors[0].device) if tensors else self._valid

    @cached_property
    def _valid(self) -> torch.Tensor:
        _, valid, first, stop, _ = self._samples
        return torch.from_numpy(np.ones(stop - first, bool) if valid is None else valid[first:stop].copy())

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A batch with `Tensor.to` applied to every field."""
        moved = _map_tensors(lambda tensor: tensor.to(*args, **kwargs), self)
        moved.__dict__.update(self.__dict__)
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """A saved batch carries its names, not the whole catalog."""
        return {name: getattr(self, name) for name in ("epoch", "step", "global_size", "ids", "names", "_valid")}


class Batch(BatchInfo, dict[str, Any]):
    """Maps each field to a tensor, or to a list of tensors if its shape varies by sample."""


class SequenceBatch(BatchInfo, list[Any]):
    """The batch of a data set whose items are tuples, which unpacks as DataLoader's does."""


def as_batch(collated: Any) -> Any:
    """Columns in a data set's own structure, able to carry a batch's attributes. A bare tensor stays one."""
    if isinstance(collated, tuple):
        return _named_batch(type(collated))(*collated)
    if isinstance(collated, list):
        return SequenceBatch(collated)
    return Batch(collated) if isinstance(collated, dict) else collated


@cache
def _named_batch(named_tuple: type) -> type:
    return type(named_tuple.__name__, (named_tuple, BatchInfo), {})


def _map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return type(value)({key: _map_tensors(function, item) for key, item in value.items()})
    if isinstance(value, list):
        return type(value)(_map_tensors(function, item) for item in value)
    if isinstance(value, tuple):  # a named one
        return type(value)(*(_map_tensors(function, item) for item in value))
    return value
