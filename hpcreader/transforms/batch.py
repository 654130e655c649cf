"""The last two moves of a sample: into its row of the batch, and to float."""

import numpy as np


def copy_into(out: np.ndarray, array: np.ndarray) -> None:
    """Fill the C-contiguous `out` from `array`, whatever its strides."""
    if array.dtype == out.dtype == np.uint8 and array.shape == out.shape and array.ndim > 2 and array.size:
        from hpcreader.transforms import layout  # loads OpenCV, which a job of plain arrays never needs

        if layout.copy_to_planes(out, array):
            return
    np.copyto(out, array)


def apply_affine(out: np.ndarray, batch: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> None:
    """Set the float32 `out` to `batch * scale + bias`, each rounded to float32. `batch` may be one sample."""
    np.multiply(batch, scale, out=out, dtype=np.float32, casting="unsafe")
    out += bias
