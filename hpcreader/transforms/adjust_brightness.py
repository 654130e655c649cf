from hpcreader.transforms.color import Adjustment, brightness


class AdjustBrightness(Adjustment):
    """Multiplies by `factor`."""

    adjust = staticmethod(brightness)
