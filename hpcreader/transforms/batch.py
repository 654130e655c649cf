"""The last two moves of a sample: into its row of the batch, and to float."""

import numpy as np

#: Values converted at a time, so that the second and third pass find them in the cache.
PIECE = 2**18


def copy_into(out: np.ndarray, array: np.ndarray) -> None:
    """Fill the C-contiguous `out` from `array`, whatever its strides."""
    if (
        array.dtype == out.dtype == np.uint8
        and array.shape == out.shape
        and array.ndim > 2
        and array.size
        and array.strides[-1] != 1
    ):
        from hpcreader.transforms import layout  # loads OpenCV, which a job of plain arrays never needs

        if layout.copy_to_planes(out, array):
            return
    np.copyto(out, array)


def apply_affine(out: np.ndarray, batch: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> None:
    """Set the float32 `out` to `batch * scale + bias`, each rounded to float32. `batch` may be one sample."""
    pieces = [(out, batch)]
    if out.size > PIECE and out.ndim > max(np.ndim(scale), np.ndim(bias)):
        rows = max(PIECE // out[0].size, 1)
        pieces = [(out[row : row + rows], batch[row : row + rows]) for row in range(0, len(out), rows)]
    for piece, values in pieces:
        if values.dtype == np.float32:
            np.multiply(values, scale, out=piece)
        else:  # a cast of its own is quicker than one within the multiplication
            copy_into(piece, values)
            piece *= scale
        piece += bias
