"""Run transforms on one sample, as the reader does."""

import numpy as np

from hpcreader.config.model import TransformSpec
from hpcreader.core.fields import Field
from hpcreader.transforms import Pipeline, apply_affine, copy_into

KINDS = {"boxes": "boxes", "difficult": "per_box"}


def pipeline(*steps):
    """Each step is a name, or a name and its arguments."""
    pairs = [(step, {}) if isinstance(step, str) else step for step in steps]
    return Pipeline([TransformSpec(name=n, args=a, where=f"c.yaml:{line}") for line, (n, a) in enumerate(pairs, 1)])


def fields_of(sample, kind=None):
    kinds = KINDS | ({"data": kind or {3: "image", 4: "clip"}[sample["data"].ndim]} if "data" in sample else {})
    return {name: Field(array.dtype, array.shape, kinds.get(name, "array")) for name, array in sample.items()}


def run(sample, *steps, draws=None, seed=0, kind=None):
    """The finished sample; or, given one array, the finished array."""
    if not isinstance(sample, dict):
        return run({"data": sample}, *steps, draws=draws, seed=seed, kind=kind)["data"]
    line = pipeline(*steps)
    plan = line.bind(fields_of(sample, kind))
    rng = np.random.default_rng(seed)
    draws = [np.array(d, float) for d in draws] if draws else [rng.random(count) for count in line.draw_counts]
    finished = {}
    for name, array in plan.apply(sample, draws).items():
        if not plan.open_ended and name not in KINDS:
            assert (array.dtype, array.shape) == (plan.fields[name].dtype, plan.fields[name].shape)
        finished[name] = row = np.empty(array.shape, array.dtype)
        copy_into(row, array)
        if name in plan.affine:
            finished[name] = np.empty(row.shape, np.float32)
            apply_affine(finished[name], row, *plan.affine[name])
    return finished
