"""`decode: gpu`: a share of a role's JPEGs reaches this rank encoded, and nvImageCodec decodes them."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Columns, Views, sample_of
from hpcreader.core.errors import ConfigError, UnsuitableSample
from hpcreader.core.workers import Workers
from hpcreader.exchange.supply import EncodedSupply
from hpcreader.feed import cuda
from hpcreader.kernels.buffer import Part
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.store.decoder import plans_of

PARSING_THREADS = 4  # enough to keep the hardware busy


@dataclass(frozen=True)
class OnDevice:
    """What keeps the addresses of `Views` valid, where those are the GPU's own."""

    images: list[Any]


def nvimgcodec() -> Any:
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # or it lists every codec that is not installed
    try:
        from nvidia import nvimgcodec
    except ImportError:
        raise ConfigError('"decode: gpu" needs nvImageCodec: pip install "hpcreader[nvimgcodec]"') from None
    return nvimgcodec


class GpuJpegs:
    """With no GPU it uses the library's CPU back end, so that one config serves both."""

    def __init__(self, device: torch.device, threads: int) -> None:
        library, self._device = nvimgcodec(), device
        self.pool = BufferPool()
        self.thread = Workers(1, "jpeg")  # which waits for the GPU, while the others decode their own share
        kinds, number, self._stream = ["CPU_ONLY"], library.NVIMGCODEC_DEVICE_CPU_ONLY, None
        if self.uses_gpu(device):
            kinds, number, self._stream = ["HW_GPU_ONLY", "HYBRID_CPU_GPU"], device.index, torch.cuda.Stream(device)
        backends = [library.Backend(getattr(library.BackendKind, kind)) for kind in kinds]
        self._decoder = library.Decoder(number, min(threads, PARSING_THREADS), backends, ":fancy_upsampling=1")
        self._settings = library.DecodeParams(apply_exif_orientation=False, color_spec=library.ColorSpec.SRGB)

    @staticmethod
    def uses_gpu(device: torch.device) -> bool:
        return device.type == "cuda"

    def parts(
        self, supply: EncodedSupply, epoch: int, keys: np.ndarray, rows: np.ndarray, columns: Columns
    ) -> list[Part]:
        """Plans for the samples that these columns have encoded. This rank's cores take those that the GPU cannot."""
        store, ids, [name] = supply.store, supply.records(keys), supply.store.fields
        files = columns[f"encoded {supply.source.jpeg_array}"]
        suited = np.flatnonzero(columns[supply.SUITS_GPU])  # type: ignore[arg-type]
        with supply.meter.stage("decode", lambda: f"{len(suited)} JPEGs on {self._device}"):
            images = self._decode([files[k] for k in suited.tolist()])
        done = suited[[image is not None for image in images]] if images else suited
        supply.meter.counts["decoded_on_gpu"] += len(done)
        groups = [(done, self._views([image for image in images if image is not None]))] if len(done) else []
        if len(rest := np.setdiff1d(np.arange(len(keys)), done)):
            groups.append((rest, self._on_cores(supply, ids, rest, columns)[name].source))
        draws, parts = supply.order.draws(epoch, keys, supply.pipeline.draw_counts), []
        for some, pixels in groups:
            plans = {name: ColumnPlan(pixels)} | {n: ColumnPlan(Views.of(columns[n], some)) for n in store.listed}
            try:
                parts.append(Part(rows[some], supply.pipeline.plan(plans, [each[some] for each in draws])))
            except UnsuitableSample as error:
                raise store.files.explain(error, ids[some]) from None
        return parts

    def close(self) -> None:
        self.thread.close()
        del self._decoder

    def _decode(self, files: list[np.ndarray]) -> list[Any]:
        if not files or self._stream is None:
            return self._decoder.decode(files, params=self._settings) if files else []
        with cuda.beside_graph_captures(self._device), torch.cuda.device(self._device):
            images = self._decoder.decode(files, params=self._settings, cuda_stream=self._stream.cuda_stream)
            self._stream.synchronize()
        return images

    def _views(self, images: list[Any]) -> Views:
        """The library lays each out as (H, W, 3)."""
        interfaces = (
            each.__array_interface__ if self._stream is None else each.__cuda_array_interface__ for each in images
        )
        rows = [(i["data"][0], *i["shape"], *(i["strides"] or (3 * i["shape"][1], 3, 1))) for i in interfaces]
        numbers, memory = np.array(rows, np.int64).T, OnDevice(images) if self._device.type == "cuda" else images
        return Views(np.dtype(np.uint8), numbers[0].copy(), numbers[[3, 1, 2]], numbers[[6, 4, 5]], memory)

    @staticmethod
    def _on_cores(supply: EncodedSupply, ids: np.ndarray, rows: np.ndarray, columns: Columns) -> dict[str, ColumnPlan]:
        store, samples = supply.store, [{}] * len(rows)  # type: ignore[var-annotated]
        encoded = {name: columns[f"encoded {name}"] for name in supply.source.encoded_fields}

        def decode(k: int) -> None:
            work = partial(supply.source.extract, sample_of(encoded, rows[k]), ids.item(rows[k]), None)
            samples[k] = store.files.attempt(supply.meter, "decode", [ids.item(rows[k])], work)

        store.workers.each(decode, len(rows))
        return plans_of(samples)
