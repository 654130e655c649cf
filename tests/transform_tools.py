"""Run transforms on samples, as the reader does."""

import numpy as np

from hpcreader.config.model import TransformSpec
from hpcreader.core.buffers import BufferPool
from hpcreader.core.columns import Views, sample_of
from hpcreader.core.fields import Field
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.kernels.plan import ColumnPlan
from hpcreader.transforms import Pipeline

KINDS = {"boxes": "boxes", "difficult": "per_box"}


def pipeline(*steps):
    """Each step is a name, or a name and its arguments."""
    pairs = [(step, {}) if isinstance(step, str) else step for step in steps]
    return Pipeline([TransformSpec(name=n, args=a, where=f"c.yaml:{line}") for line, (n, a) in enumerate(pairs, 1)])


def fields_of(sample, kind=None):
    kinds = KINDS | ({"data": kind or {3: "image", 4: "clip"}[sample["data"].ndim]} if "data" in sample else {})
    shapes = {name: (None, *array.shape[1:]) if name in KINDS else array.shape for name, array in sample.items()}
    return {name: Field(array.dtype, shapes[name], kinds.get(name, "array")) for name, array in sample.items()}


def planned(bound, samples, draws):
    plans = {name: ColumnPlan(Views.of_arrays([sample[name] for sample in samples])) for name in samples[0]}
    return bound.plan(plans, draws)


def run_many(bound, samples, draws, workers=None):
    """The finished samples, which were planned and made together."""
    buffer = BatchBuffer(bound.fields, len(samples), BufferPool(), bound.coefficients)
    plans = planned(bound, samples, draws)
    for name, plan in plans.items():
        assert plan.dtype == bound.fields[name].dtype
        assert all(n is None or (n == m).all() for n, m in zip(bound.fields[name].shape, plan.shapes().T, strict=True))
    buffer.add(Part(None, plans))
    columns = buffer.finish(workers)
    return [sample_of(columns, row) for row in range(len(samples))]


def run(sample, *steps, draws=None, seed=0, kind=None):
    """The finished sample; or, given one array, the finished array."""
    if not isinstance(sample, dict):
        return run({"data": sample}, *steps, draws=draws, seed=seed, kind=kind)["data"]
    line, rng = pipeline(*steps), np.random.default_rng(seed)
    draws = [np.array([d], float) for d in draws] if draws else [rng.random((1, count)) for count in line.draw_counts]
    return run_many(line.bind(fields_of(sample, kind)), [sample], draws)[0]
