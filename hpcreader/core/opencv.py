"""OpenCV, without its thread pool: it is called from our own threads, which already fill the rank's cores."""

import cv2

cv2.setNumThreads(0)

__all__ = ["cv2"]
