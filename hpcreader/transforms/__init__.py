"""Each transform once: from draws and shapes it works out a plan for a whole column, which the kernels carry out."""

from hpcreader.transforms.bound import BoundPipeline
from hpcreader.transforms.pipeline import Pipeline

__all__ = ["BoundPipeline", "Pipeline"]
