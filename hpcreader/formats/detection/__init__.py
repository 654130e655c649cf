"""Images with boxes."""

from hpcreader.formats.detection.source import DetectionSource

__all__ = ["DetectionSource"]
