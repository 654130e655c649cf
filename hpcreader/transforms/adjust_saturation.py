from hpcreader.transforms.color import Adjustment, saturation


class AdjustSaturation(Adjustment):
    """Multiplies each value's distance from its pixel's grey by `factor`."""

    adjust = staticmethod(saturation)
