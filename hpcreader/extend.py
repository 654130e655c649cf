"""What a transform of your own is built on. A config names it as `package.module:Class`."""

from hpcreader.core.fields import Field
from hpcreader.transforms.base import SampleTransform as Transform

__all__ = ["Field", "Transform"]
