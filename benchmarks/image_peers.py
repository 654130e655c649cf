"""Other loaders doing a random resized crop and a flip. Each yields a function that reads one epoch's batches."""

import os
from contextlib import contextmanager

import numpy as np
import torch
from torchvision.io import decode_image
from torchvision.transforms import v2

CORES = len(os.sched_getaffinity(0))
BATCH, SIDE = 64, 224
MEANS, STDDEVS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Photographs(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths
        self.augment = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.augment(decode_image(self.paths[index], mode="RGB"))


def finished(batches, to_float):
    """Floats the quickest way: after the batch has left its worker, into reused memory."""
    stddevs = torch.tensor(STDDEVS).view(3, 1, 1)
    scale, bias = 1 / (255 * stddevs), -torch.tensor(MEANS).view(3, 1, 1) / stddevs
    floats = torch.empty(BATCH, 3, SIDE, SIDE)
    for batch in batches:
        if to_float:
            for row, image in zip(floats, batch, strict=False):
                row.copy_(image).mul_(scale).add_(bias)
        yield floats[: len(batch)] if to_float else batch


@contextmanager
def torchvision(paths, to_float):
    loader = torch.utils.data.DataLoader(
        Photographs(paths), BATCH, True, num_workers=CORES, persistent_workers=True, multiprocessing_context="fork"
    )
    yield lambda: finished(loader, to_float)


@contextmanager
def spdl(paths, to_float):
    from spdl.pipeline import PipelineBuilder

    def epoch():
        builder = PipelineBuilder().add_source(np.random.permutation(len(paths)).tolist())
        builder = builder.pipe(Photographs(paths).__getitem__, concurrency=CORES).aggregate(BATCH).pipe(torch.stack)
        pipeline = builder.add_sink(2).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from finished(pipeline, to_float)

    yield epoch


@contextmanager
def grain(paths, to_float):
    import grain

    shuffled = grain.MapDataset.range(len(paths)).shuffle(seed=0).map(Photographs(paths).__getitem__)
    batches = shuffled.batch(BATCH, batch_fn=torch.stack).to_iter_dataset(grain.ReadOptions(CORES, CORES))
    yield lambda: finished(batches, to_float)


@contextmanager
def dali(paths, to_float):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def graph():
        encoded, _ = fn.readers.file(files=paths, random_shuffle=True, initial_fill=BATCH)
        crop = fn.decoders.image_random_crop(encoded, device="cpu")  # decodes only the crop
        resized, mirror = fn.resize(crop, size=[SIDE, SIDE]), fn.random.coin_flip()
        if not to_float:
            return fn.crop_mirror_normalize(resized, mirror=mirror, dtype=types.UINT8)
        mean, std = ([255 * value for value in values] for values in (MEANS, STDDEVS))
        return fn.crop_mirror_normalize(resized, mirror=mirror, mean=mean, std=std)

    pipeline = graph()
    yield lambda: (pipeline.run()[0] for _ in range(len(paths) // BATCH))


#: A peer's name, the module that it needs, and how it runs.
PEERS = [
    ("torchvision DataLoader", "torchvision", torchvision),
    ("DALI on the CPU", "nvidia.dali", dali),
    ("SPDL", "spdl", spdl),
    ("Grain", "grain", grain),
]
