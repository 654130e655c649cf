"""What a transform or a reader of your own is built on. A config names it as `package.module:Class`."""

from hpcreader.core.fields import Field
from hpcreader.formats.base import ArraySource, Contents, MediaSource
from hpcreader.transforms.base import SampleTransform as Transform

__all__ = ["ArraySource", "Contents", "Field", "MediaSource", "Transform"]
