"""Image files of the usual formats, told by their content."""

from hpcreader.formats.image.source import ImageSource

__all__ = ["ImageSource"]
