from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.targets import Values, along_channels
from hpcreader.transforms.values.affine import Affine


class Scale(Affine):
    """Multiplies by `scale`."""

    scale: float

    def coefficients(self, ndim: int, values: Values) -> Coefficients:
        return along_channels([self.scale], ndim), along_channels([0.0], ndim)

    def output_values(self, values: Values) -> Values:
        return values.rescaled(values.peak * self.scale if values.peak and self.scale > 0 else None)
