"""What a step gives one rank."""

from collections.abc import Callable
from copy import copy
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from hpcreader.catalog.mixture import Mixture
from hpcreader.feed.graphs import Joined


class Fetched(NamedTuple):
    """What the batches of one fetch share. Few loops ask for any of it, so nothing is worked out until they do."""

    ids: np.ndarray
    valid: np.ndarray | None
    mixture: Mixture
    starts: dict[str, np.ndarray]  # of each sample's rows, in each concatenated field

    @classmethod
    def of(cls, ids: np.ndarray, valid: np.ndarray | None, mixture: Mixture, columns: dict[str, Any]) -> Self:
        return cls(ids, valid, mixture, {n: each.starts for n, each in columns.items() if isinstance(each, Joined)})


class BatchInfo:
    """The attributes of a batch, whatever container it is."""

    epoch: int
    step: int
    global_size: int  # the step's samples over all ranks, not counting padding
    _samples: tuple[Fetched, int, int]  # and its own span of them

    @cached_property
    def ids(self) -> torch.Tensor:
        """Each sample's place in the whole list: int64, on the CPU."""
        fetched, first, stop = self._samples
        return torch.from_numpy(fetched.ids[first:stop].copy())

    @cached_property
    def names(self) -> list[str]:
        fetched, first, stop = self._samples
        return fetched.mixture.names(fetched.ids[first:stop])

    @cached_property
    def source(self) -> torch.Tensor:
        """Each sample's part of a mix, counted from 0: int64, on the CPU."""
        fetched, first, stop = self._samples
        return torch.from_numpy(fetched.mixture.parts_of(fetched.ids[first:stop]))

    @property
    def offsets(self) -> dict[str, torch.Tensor]:
        """For each concatenated field, where each sample's rows begin and the last one's end. On the field's device."""
        return {name: self._beside_fields(offsets) for name, offsets in self._offsets.items()}

    @property
    def valid(self) -> torch.Tensor:
        """False for each sample that `last_batch: pad` repeated. On the device of the fields."""
        return self._beside_fields(self._valid)

    @cached_property
    def _valid(self) -> torch.Tensor:
        fetched, first, stop = self._samples
        return torch.from_numpy(
            np.ones(stop - first, bool) if fetched.valid is None else fetched.valid[first:stop].copy()
        )

    @cached_property
    def _offsets(self) -> dict[str, torch.Tensor]:
        fetched, first, stop = self._samples
        return {name: torch.from_numpy(each[first : stop + 1] - each[first]) for name, each in fetched.starts.items()}

    def _beside_fields(self, tensor: torch.Tensor) -> torch.Tensor:
        tensors: list[torch.Tensor] = []
        _map_tensors(lambda tensor: tensors.append(tensor) or tensor, self)  # type: ignore[func-returns-value]
        return tensor.to(tensors[0].device) if tensors else tensor

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A batch with `Tensor.to` applied to every field."""
        moved = _map_tensors(lambda tensor: tensor.to(*args, **kwargs), self)
        moved.__dict__.update(self.__dict__)
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """A saved batch carries its names, not the whole catalog."""
        return {
            name: getattr(self, name)
            for name in ("epoch", "step", "global_size", "ids", "names", "source", "_valid", "_offsets")
        }


class Batch(BatchInfo, dict[str, Any]):
    """Maps each field to a tensor, or to a list of tensors if its shape varies by sample."""


class SequenceBatch(BatchInfo, list[Any]):
    """The batch of a data set whose items are tuples, which unpacks as DataLoader's does."""


def as_batch(collated: Any, like: Batch) -> Any:
    """Columns in a data set's own structure, with that batch's attributes. A bare tensor or graph stays one."""
    if isinstance(collated, tuple):
        collated = _named_batch(type(collated))(*collated)
    elif isinstance(collated, list | dict):
        collated = (Batch if isinstance(collated, dict) else SequenceBatch)(collated)
    if isinstance(collated, BatchInfo | torch.Tensor):
        vars(collated).update(vars(like))
    return collated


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
    if hasattr(value, "to_data_list"):  # PyTorch Geometric's
        return copy(value).apply(partial(_map_tensors, function))
    return value
