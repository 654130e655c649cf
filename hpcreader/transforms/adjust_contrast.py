from hpcreader.transforms.color import Adjustment, contrast


class AdjustContrast(Adjustment):
    """Multiplies each value's distance from the frame's mean grey by `factor`."""

    adjust = staticmethod(contrast)
