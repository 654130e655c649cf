from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from hpcreader.config.model import Fraction
from hpcreader.core.buffers import spans
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Fields
from hpcreader.transforms.base import Area, Arguments, Ratio, pick
from hpcreader.transforms.geometry.base import Spatial, crop
from hpcreader.transforms.samples import Samples
from hpcreader.transforms.targets import Targets

MAX_TRIALS = 2048  # of all samplers together
_TRIALS_AT_ONCE = 2**14  # so that NumPy's arrays stay in the cache
_MEASURES = ("jaccard_overlap", "sample_coverage", "object_coverage")
_RANGES = ("scale", "aspect_ratio", *_MEASURES)


class Sampler(Arguments):
    """Tries windows, and keeps the first for which one box meets every bound that is given."""

    ranges = tuple((f"min_{name}", f"max_{name}") for name in _RANGES)

    min_scale: Area = 0.3
    max_scale: Area = 1
    min_aspect_ratio: Ratio = 0.5
    max_aspect_ratio: Ratio = 2
    min_jaccard_overlap: Fraction = 0
    max_jaccard_overlap: Fraction = 1
    min_sample_coverage: Fraction = 0
    max_sample_coverage: Fraction = 1
    min_object_coverage: Fraction = 0
    max_object_coverage: Fraction = 1
    max_trials: PositiveInt = 50
    max_sample: PositiveInt = 1

    def range(self, name: str) -> tuple[float, float]:
        return getattr(self, f"min_{name}"), getattr(self, f"max_{name}")

    @property
    def needs_a_box(self) -> bool:
        return any(key.endswith(_MEASURES) for key in self.model_fields_set)


VOC_SAMPLERS = (
    Sampler(min_scale=1, max_trials=1),
    *(Sampler(min_jaccard_overlap=overlap) for overlap in (0.1, 0.3, 0.5, 0.7, 0.9)),
    Sampler(max_jaccard_overlap=1),
)


class SsdCrop(Spatial):
    """SSD's crop: one of the windows that the samplers keep, or the whole image if they keep none.

    Draws: which window, then scale, aspect ratio, left and top for each trial. All trials are made at once, in whole
    pixels, so there is no loop to get stuck in and a window is never empty or larger than the image.
    """

    reads_values = True

    samplers: Annotated[tuple[Sampler, ...], Field(min_length=1)] = VOC_SAMPLERS
    emit: Literal["center", "min_overlap"] = "center"  # which boxes stay
    emit_overlap: Annotated[float, Field(ge=0, lt=1)] = 0  # min_overlap: more than this share of a box must remain

    @model_validator(mode="after")
    def _consistent(self) -> "SsdCrop":
        if self._count > MAX_TRIALS:
            raise ValueError(f"the samplers have {self._count} trials in all, and the limit is {MAX_TRIALS}")
        if self.emit_overlap and self.emit == "center":
            raise ValueError("emit_overlap needs `emit: min_overlap`")
        return self

    @property
    def _count(self) -> int:
        return sum(sampler.max_trials for sampler in self.samplers)

    @property
    def draws(self) -> int:
        return 1 + 4 * self._count

    def output_size(self, size: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return None, None

    def output(self, fields: Fields, on: Targets) -> Fields:
        if on.boxes is None:
            raise ConfigError("it crops around boxes, and these samples have none: use random_resized_crop")
        return super().output(fields, on)

    def plan(self, samples: Samples, on: Targets, draws: np.ndarray) -> Samples:
        boxes, size = samples.boxes, np.array(np.broadcast_arrays(*on.size(samples), draws[0])[1::-1])
        assert boxes
        parts = self.place(size, boxes.corners.astype(np.float64), boxes.owners, draws)
        left, top, right, bottom = parts.astype(np.int64)
        emitted = boxes.kept(self._emitted(boxes.corners.T.astype(np.float64), parts[:, boxes.owners]))
        return crop(Samples(samples.plans, emitted), on, (top, left), (bottom - top, right - left))

    def place(self, size: np.ndarray, boxes: np.ndarray, owners: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Each sample's window, as rows of x1, y1, x2 and y2. `size` has a row of widths and one of heights."""
        chosen = np.concatenate([np.zeros_like(size), size]).astype(np.float64)
        for span in spans(size.shape[1], max(1, _TRIALS_AT_ONCE // self._count)):
            mine = slice(*owners.searchsorted([span.start, span.stop]))
            windows = self._trials.windows(
                size[:, span], draws[1:, span].T.reshape(-1, self._count, 4).transpose(2, 0, 1)
            )
            so_far = self._trials.kept(windows, boxes[mine], owners[mine] - span.start).cumsum(axis=1)
            picked = (so_far > pick(draws[0, span], so_far[:, -1])[:, None]).argmax(axis=1)
            np.copyto(chosen[:, span], windows[:, np.arange(len(picked)), picked], where=so_far[:, -1] > 0)
        return chosen

    def _emitted(self, boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        if self.emit == "min_overlap":
            return _overlap(boxes, windows) > self.emit_overlap * _area(boxes)
        centres = (boxes[:2] + boxes[2:]) / 2
        return ((windows[:2] <= centres) & (centres <= windows[2:])).all(axis=0)

    @cached_property
    def _trials(self) -> "_Trials":
        return _Trials(self.samplers)


class _Trials:
    """The samplers' settings, laid out a column a trial."""

    def __init__(self, samplers: tuple[Sampler, ...]) -> None:
        counts = [sampler.max_trials for sampler in samplers]

        def spread(values: list) -> np.ndarray:
            return np.repeat(np.transpose(values), counts, axis=-1)

        self.ranges = {name: spread([sampler.range(name) for sampler in samplers]) for name in _RANGES}
        self.bounded = [name for name in _MEASURES if any(sampler.range(name) != (0, 1) for sampler in samplers)]
        self.needs_a_box = spread([sampler.needs_a_box for sampler in samplers])
        self.quota = spread([min(sampler.max_sample, sampler.max_trials) for sampler in samplers])
        self.first = spread(np.cumsum([0, *counts[:-1]]).tolist())  # its sampler's first trial

    def windows(self, size: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """(4, samples, trials). As in SSD, the aspect ratio is of the window's shares of the width and the height."""
        (least, most), (narrowest, widest) = self.ranges["scale"], self.ranges["aspect_ratio"]
        scale = least + draws[0] * (most - least)
        stretch = np.sqrt(narrowest + draws[1] * (widest - narrowest))
        shares = np.clip([scale * stretch, scale / stretch], scale * scale, 1)
        image = size[..., None]
        size = np.maximum(np.rint(shares * image), 1)
        corner = np.minimum(np.floor(draws[2:] * (image - size + 1)), image - size)
        return np.concatenate([corner, corner + size])

    def kept(self, windows: np.ndarray, boxes: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """(samples, trials)."""
        passed = np.tile(~self.needs_a_box, (windows.shape[1], 1))
        for span in spans(len(boxes), max(1, _TRIALS_AT_ONCE // len(self.quota))):
            samples, firsts = np.unique(owners[span], return_index=True)
            met = self._meet(windows[:, owners[span]], boxes[span].T[..., None])
            passed[samples] |= np.logical_or.reduceat(met, firsts)
        earlier = passed.cumsum(axis=1) - passed
        return passed & (earlier - earlier[:, self.first] < self.quota)

    def _meet(self, windows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        overlap, window, box = _overlap(boxes, windows), _area(windows), _area(boxes)
        wholes = dict(zip(_MEASURES, (window + box - overlap, window, box), strict=True))
        met = np.ones(overlap.shape, bool)
        for name in self.bounded:
            low, high = self.ranges[name]
            share = np.minimum(overlap / np.maximum(wholes[name], 1e-30), 1)
            met &= (low <= share) & (share <= high)
        return met


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])


def _overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    across, down = (np.maximum(np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]), 0) for i in (0, 1))
    return across * down
