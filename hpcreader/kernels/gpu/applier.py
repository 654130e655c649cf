"""From a plan's passes to launches of the GPU's kernels, on the current stream."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl

from hpcreader.core.columns import rounded_up, running_total
from hpcreader.kernels import tables
from hpcreader.kernels.gpu import triton_kernels
from hpcreader.kernels.plan import RESIZES, Coefficients, ColumnPlan
from hpcreader.kernels.tables import AXES, HIGH, LENGTH, LOW, SOURCE, STRIDE, TARGET, Pass

#: Programs that wait on the link. Each keeps a multiprocessor from the model: ResNet-18 lost 2.5% of its speed to 4 of
#: them, and 5.7% to 32. Whole rows need more to fill the link, and take it for less time.
STAGING_PROGRAMS, GATHERING_PROGRAMS = 4, 16
WORDS_AT_ONCE, LINK_WARPS = 8192, 16
TILE = 1024  # values that one program makes
SMALL = 2**14  # bytes; such a sample crosses whole, since a program would spend longer finding its box than moving it
LONGEST_SIDE, MOST_VALUES = 2**14, 2**30  # within which the kernels' 32-bit arithmetic holds
WORKING_BYTES = 2**30  # of the GPU's memory, about, for the copies and the scratch of the samples in one launch

#: Puts arrays in the GPU's memory for the kernels that are launched next, and gives their addresses.
Upload = Callable[[Sequence[np.ndarray]], tuple[list[int], torch.Tensor]]


def suits(plan: ColumnPlan) -> bool:
    """Whether the GPU has kernels for the plan, and would be quicker than the CPU at fetching its arrays."""
    sizes, size = plan.initial.source.sizes(), np.prod(plan.shapes(), axis=1).max()
    if len(sizes) > 1 and sizes.mean() < SMALL and not plan.passes:
        return False
    return max(sizes.max(), size, np.max(plan.scratch)) < MOST_VALUES and has_kernels(plan)


def has_kernels(plan: ColumnPlan) -> bool:
    return all(map(_has_kernel, plan.passes))


def _has_kernel(each: Pass) -> bool:
    if each.kernel[0] in RESIZES:
        return each.table[[LENGTH + 3, LENGTH + 4, tables.RESIZED, tables.RESIZED + 1]].max() <= LONGEST_SIDE
    return each.kernel[0] == "place" and (each.kernel[1] == each.kernel[2] or each.kernel[2].startswith("float"))


class GpuApplier:
    def __init__(self, device: torch.device, upload: Upload) -> None:
        self._device, self._upload = device, upload

    def run(self, plan: ColumnPlan, targets: np.ndarray, coefficients: Coefficients | None, on_host: bool) -> None:
        """`on_host` says that the plan's source is registered memory, and not the GPU's own."""
        sizes = plan.initial.source.sizes()
        if len(sizes) == 1 and plan.is_copy and coefficients is None:
            self._gather(plan.source.addresses, targets, sizes.item())
        elif len(plan) * (sizes.max() + np.max(plan.scratch)) <= WORKING_BYTES:
            self._run(plan, sizes, targets, coefficients, on_host)
        else:  # as with small crops of many large pictures
            for rows in _runs_that_fit(plan):
                some = plan.take(rows)
                self._run(some, some.initial.source.sizes(), targets[rows], coefficients, on_host)

    def _run(
        self, plan: ColumnPlan, sizes: np.ndarray, targets: np.ndarray, coefficients: Coefficients | None, on_host: bool
    ) -> None:
        source, passes = plan.initial.source, plan.placed_into(targets, coefficients)
        alike = len(sizes) == 1 and source.strides is None
        held = []  # until the launches; the stream's order keeps it from being reused too early
        own_tables = [each.table.copy() for each in passes]
        if on_host and alike and (plan.initial.spans is None or sizes.item() <= SMALL):
            held.append(self._empty(len(plan) * sizes.item()))
            copies = held[-1].data_ptr() + np.arange(len(plan)) * sizes.item()
            self._gather(source.addresses, copies, sizes.item())
            own_tables[0][SOURCE] += copies - source.addresses
        elif on_host:
            held.append(self._stage(own_tables[0], passes[0].kernel[0] == "place", source.dtype.itemsize))
        starts = running_total(np.broadcast_to(plan.scratch, len(plan)))
        held.append(self._empty(starts.item(-1)))
        scratch = starts[:-1] + held[-1].data_ptr()
        for each, table in zip(passes, own_tables, strict=True):
            table[SOURCE] += scratch * each.from_scratch
            table[TARGET] += scratch * each.to_scratch
        addresses, _held = self._upload([*own_tables, *(array for each in passes for array in each.constants)])
        constants = iter(addresses[len(passes) :])
        for each, table, address in zip(passes, own_tables, addresses, strict=False):
            _launch(each.kernel, table, address, [next(constants) for _ in each.constants])

    def _empty(self, size: int) -> torch.Tensor:
        """In a few sizes, so that torch's allocator can reuse its blocks."""
        return torch.empty(rounded_up(size, 1 << max(size.bit_length() - 3, 9)), dtype=torch.uint8, device=self._device)

    def _gather(self, sources: np.ndarray, targets: np.ndarray, size: int) -> None:
        table = np.stack([sources, targets])
        bits = int(np.bitwise_or.reduce(table, None)) | size | 8
        word = bits & -bits
        at_once = max(1, MOST_VALUES // max(1, size // word))
        for first in range(0, len(sources) if size else 0, at_once):
            part = table[:, first : first + at_once]
            (address,), _held = self._upload([part])
            triton_kernels.gather[(GATHERING_PROGRAMS,)](
                address, part.shape[1], size // word, _kind(f"uint{8 * word}"), WORDS_AT_ONCE, num_warps=LINK_WARPS
            )

    def _stage(self, table: np.ndarray, padded: bool, itemsize: int) -> torch.Tensor:
        """Copy to the GPU what a pass will read, and point its table at the copy."""
        strides = table[STRIDE : STRIDE + AXES]
        low, high = (
            (table[LOW : LOW + AXES], table[HIGH : HIGH + AXES]) if padded else (0, table[LENGTH : LENGTH + AXES])
        )
        nearest, counts = np.where(strides < 0, high - 1, low), np.where(strides, high - low, np.minimum(high - low, 1))
        boxes = np.empty((tables.STAGE_ROWS, table.shape[1]), np.int64)
        boxes[SOURCE] = table[SOURCE] + (nearest * strides).sum(axis=0)
        boxes[LENGTH : LENGTH + AXES], boxes[STRIDE : STRIDE + AXES] = counts, np.abs(strides)
        boxes[LENGTH + 4] *= itemsize
        new_strides, size = boxes[tables.TARGET_STRIDE :], boxes[LENGTH + 4]
        new_strides[4] = itemsize
        for axis in range(3, -1, -1):  # with a word between runs, each as far into a word as it was
            new_strides[axis] = rounded_up(size, 8) + 8 + boxes[STRIDE + axis] % 8
            size = new_strides[axis] * counts[axis]
        starts = running_total(rounded_up(size, 8) + 16)
        staging = self._empty(starts.item(-1))
        boxes[TARGET] = staging.data_ptr() + starts[:-1] + boxes[SOURCE] % 8
        (address,), _held = self._upload([boxes])
        slices = max(1, int((counts[1] * counts[2]).max()))
        triton_kernels.stage[(STAGING_PROGRAMS,)](address, table.shape[1], slices, WORDS_AT_ONCE, num_warps=LINK_WARPS)
        strides[...] = np.sign(strides) * new_strides
        table[SOURCE] = boxes[TARGET] - (nearest * strides).sum(axis=0)
        return staging


def _runs_that_fit(plan: ColumnPlan) -> list[np.ndarray]:
    low, high = plan.box_read()
    starts = running_total((high - low).prod(axis=0) * plan.initial.dtype.itemsize + plan.scratch)[:-1]
    return np.split(np.arange(len(plan)), np.flatnonzero(np.diff(starts // WORKING_BYTES)) + 1)


def _launch(kernel: tuple, table: np.ndarray, address: int, constants: list[int]) -> None:
    name, *options = kernel
    size = table[LENGTH + 3 : LENGTH + 5] if name == "place" else table[tables.STOP :][:2] - table[tables.FIRST :][:2]
    rows, width = int((table[LENGTH : LENGTH + 3].prod(axis=0) * size[0]).max()), int(size[1].max())
    columns = 32 if width <= 256 or name != "place" else 256 if rows > 3 else TILE
    down, across = -(-rows * columns // TILE), -(-width // columns)
    if not down * across:
        return
    grid, common = (table.shape[1] * down * across,), (address, table.shape[1], down, across)
    # Fusing a multiplication with an addition would round once, where the CPU rounds twice.
    settings = {"ROWS": TILE // columns, "COLUMNS": columns, "enable_fp_fusion": False}
    if name == "place":
        triton_kernels.place[grid](*common, *(*constants, 0, 0)[:3], *map(_kind, options), **settings)
    else:
        kind, antialias = options[0] if options else "uint8", options[1:] == [True]
        triton_kernels.resize[grid](*common, name, _kind(kind), antialias, **settings)


def _kind(dtype: str | None) -> Any:
    return dtype and getattr(tl, dtype)
