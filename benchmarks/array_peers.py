"""Other loaders over one HDF5 dataset, or over an array in memory. Each returns a function that gives an epoch."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

Epochs = Callable[[], Iterable]


def data_loader(rows, batch: int, rank: int, ranks: int, workers: int = 0) -> Epochs:
    sampler = DistributedSampler(rows, ranks, rank)
    loader = DataLoader(rows, batch, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
    return lambda: loader


def batch_indexed(rows: np.ndarray, batch: int, rank: int, ranks: int) -> Epochs:
    """DataLoader at its very best: the tensor is indexed once a batch, so there is no collation."""
    sampler = BatchSampler(DistributedSampler(rows, ranks, rank), batch, drop_last=False)
    loader = DataLoader(_Selecting(torch.from_numpy(rows)), None, sampler=sampler)
    return lambda: loader


class _Selecting:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __getitem__(self, ids: list[int]) -> torch.Tensor:
        return self.tensor.index_select(0, torch.from_numpy(np.array(ids)))


def grain(rows, batch: int, rank: int, ranks: int) -> Epochs:
    import grain

    batches = grain.MapDataset.source(rows).shuffle(seed=0)[rank::ranks].batch(batch)
    return lambda: batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def spdl(rows, batch: int, rank: int, ranks: int) -> Epochs:
    from spdl.pipeline import PipelineBuilder

    def epoch() -> Iterator:
        ids = np.random.default_rng(0).permutation(len(rows))[rank::ranks]
        builder = PipelineBuilder().add_source(ids[first : first + batch] for first in range(0, len(ids), batch))
        builder = builder.pipe(lambda step: torch.from_numpy(np.stack([rows[i] for i in step.tolist()])))
        pipeline = builder.add_sink(2).build(num_threads=1)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch
