"""Clips of video files and of folders of frames."""

from hpcreader.formats.video.source import VideoSource

__all__ = ["VideoSource"]
