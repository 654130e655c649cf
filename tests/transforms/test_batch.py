import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcreader.transforms import apply_affine, copy_into


@given(st.data(), st.sampled_from([1, 3]), st.lists(st.integers(0, 5), max_size=3), st.sampled_from(["uint8", "int16"]))
def test_copy_into_takes_any_strides(data, channels, rest, dtype):
    shape = (channels, *rest)
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    if data.draw(st.booleans()):
        array = np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
    cuts = st.sampled_from([slice(None), slice(None, None, -1), slice(None, None, -1), slice(1, None)])
    array = array[tuple(data.draw(cuts) for _ in shape)]
    out = np.full(array.shape, 111, dtype)
    copy_into(out, array)
    np.testing.assert_array_equal(out, array)


@pytest.mark.parametrize("shape", [(3, 5, 7), (3, 300, 300), (3, 3, 224, 224), (200, 3, 32, 32), (0, 3, 4, 4)])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64", "bool"])
def test_apply_affine_is_a_float32_multiply_then_add(shape, dtype):
    rng = np.random.default_rng(0)
    batch = (rng.random(shape) * 255).astype(dtype)
    scale, bias = rng.random((3, 1, 1), np.float32), rng.random(shape[-3:], np.float32)
    out = np.empty(shape, np.float32)
    apply_affine(out, batch, scale, bias)
    assert out.tobytes() == (batch.astype(np.float32) * scale + bias).tobytes()
