"""Each transform once: it draws parameters, which pixels, frames and boxes share."""

from hpcreader.transforms.batch import apply_affine, copy_into
from hpcreader.transforms.pipeline import Pipeline
from hpcreader.transforms.plan import Plan

__all__ = ["Pipeline", "Plan", "apply_affine", "copy_into"]
