"""What a step gives one rank."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
import torch


class Step:
    """The attributes of a batch, whatever container it is."""

    epoch: int
    step: int
    global_size: int  # the step's samples over all ranks, not counting padding
    _ids: np.ndarray
    _valid: np.ndarray | None
    _names: Callable[[np.ndarray], list[str]] | list[str]

    @property
    def ids(self) -> torch.Tensor:
        """Each sample's place in the whole list: int64, on the CPU."""
        return torch.from_numpy(self._ids)

    @property
    def names(self) -> list[str]:
        if not isinstance(self._names, list):
            self._names = self._names(self._ids)
        return self._names

    @property
    def valid(self) -> torch.Tensor:
        """False for each sample that `last_batch: pad` repeated. On the device of the fields."""
        valid = torch.from_numpy(np.ones(len(self._ids), bool) if self._valid is None else self._valid)
        tensors: list[torch.Tensor] = []
        _map_tensors(tensors.append, self)
        return valid.to(tensors[0].device) if tensors else valid

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A batch with `Tensor.to` applied to every field."""
        moved = _map_tensors(lambda tensor: tensor.to(*args, **kwargs), self)
        moved.__dict__.update(self.__dict__)
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """A saved batch carries its names, not the whole catalog."""
        return self.__dict__ | {"_names": self.names}


class Batch(Step, dict[str, Any]):
    """Maps each field to a tensor, or to a list of tensors if its shape varies by sample."""


class SequenceBatch(Step, list[Any]):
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
    return type(named_tuple.__name__, (named_tuple, Step), {})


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
