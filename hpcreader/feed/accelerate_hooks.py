"""Telling Accelerate what it knows of a loader that it has prepared: where an epoch ends, and which samples count.

`prepare` returns a role as it is, so each pass introduces itself instead, if the script has an Accelerator.
"""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, wraps
from itertools import compress
from typing import Any

import numpy as np
import torch

from hpcreader.core.errors import ClusterError


class CurrentStep:
    """It stands for the role as Accelerate's active loader, of which that reads the first two attributes."""

    def __init__(self, replicas: int) -> None:
        self.end_of_dataloader, self.remainder = False, 0
        self.replicas, self.valid = replicas, np.ones(0, bool)


def in_use() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and state.is_initialized()


def announced(batches: Generator[Any, None, None], at_end: Callable[[], bool], replicas: int) -> Iterator[Any]:
    from accelerate.state import GradientState

    _replace_gather_for_metrics()
    state, step = GradientState(), CurrentStep(replicas)
    state._add_dataloader(step)
    try:
        with closing(batches):
            for batch in batches:
                fetched, first, stop = batch._samples
                valid = np.ones(stop - first, bool) if fetched.valid is None else fetched.valid[first:stop]
                step.valid, step.end_of_dataloader = valid, at_end()
                step.remainder = batch.global_size  # for a script that took the method before it was replaced
                yield batch
    finally:
        state._remove_dataloader(step)


@cache
def _replace_gather_for_metrics() -> None:
    """Accelerate's own needs equal shares, and padding only at the end of the last step."""
    from accelerate import Accelerator
    from accelerate.utils import gather_object, recursively_apply

    usual = Accelerator.gather_for_metrics

    @wraps(usual)
    def gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
        step = accelerator.gradient_state.active_dataloader
        if not isinstance(step, CurrentStep):
            return usual(accelerator, input_data, use_gather_object)
        if accelerator.num_processes < step.replicas:
            raise ClusterError(
                f"the reader divides each batch among {step.replicas} replicas, but Accelerate has joined only "
                f"{accelerator.num_processes}, so it cannot gather them all. With no GPU, use Accelerator(cpu=True)"
            )
        leaves: list[Any] = []
        recursively_apply(leaves.append, input_data, test_type=lambda _: True)
        if use_gather_object or not all(map(torch.is_tensor, leaves)):
            return gather_object(_without_padding(input_data, step.valid))
        gathered = _gather_rows(accelerator, leaves, step.valid)
        return recursively_apply(lambda _: next(gathered), input_data)

    Accelerator.gather_for_metrics = gather_for_metrics


def _gather_rows(accelerator: Any, tensors: list[torch.Tensor], valid: np.ndarray) -> Iterator[torch.Tensor]:
    """Join the ranks' rows of each tensor. One that has a row a sample on every rank loses those of the padding."""

    def joined(tensor: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        longest = max(lengths)
        filler = tensor.new_zeros((longest - len(tensor), *tensor.shape[1:]))
        rows = accelerator.gather(torch.cat([tensor, filler])) if longest else tensor
        return torch.cat([rows[rank * longest :][:length] for rank, length in enumerate(lengths)])

    mine = [int(valid.sum()), len(valid), *(len(tensor) if tensor.ndim else 0 for tensor in tensors)]
    counted, shares, *lengths = accelerator.gather(torch.tensor([mine], device=accelerator.device)).T.tolist()
    kept = None if counted == shares else joined(torch.tensor(valid, device=accelerator.device).int(), shares) > 0
    for tensor, its_lengths in zip(tensors, lengths, strict=True):
        rows = joined(tensor, its_lengths) if tensor.ndim else accelerator.gather(tensor)
        yield rows[kept.to(rows.device)] if kept is not None and its_lengths == shares else rows


def _without_padding(values: Any, valid: np.ndarray) -> Any:
    has_one_a_sample = isinstance(values, list | torch.Tensor) and len(values) == len(valid)
    return list(compress(values, valid)) if has_one_a_sample and not valid.all() else values
