import numpy as np
import pytest
from sklearn.datasets import load_sample_image


@pytest.fixture(scope="session")
def photo():
    """(3, 141, 200), interleaved and read-only, as the store holds an image."""
    pixels = np.ascontiguousarray(load_sample_image("china.jpg")[100:241, 150:350])
    pixels.flags.writeable = False
    return pixels.transpose(2, 0, 1)
