"""Images as bytes, and their pixels by the reader's decoders and by Pillow."""

import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from hpcreader.config.model import Reader
from hpcreader.core.listing import Listing
from hpcreader.core.strings import Strings
from hpcreader.formats.image.decoding import decode_image

PHOTO = load_sample_image("china.jpg")[100:200, 150:290]


def encode(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def decode(content, pixels=None):
    """(H, W, bands)."""
    values = decode_image(np.frombuffer(content, np.uint8), pixels)[0].values
    assert pixels == "stored" or (values.dtype, values.shape[2]) == (np.uint8, 3)
    return values


def by_pillow(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def listing_of(folder, names):
    return Listing("list.txt", str(folder), Strings.of(names), np.arange(1, len(names) + 1, dtype=np.uint32))


def source_of(kind, folder, files, **config):
    """A source over these names and contents."""
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return kind(Reader(name="image", **config), listing_of(folder, list(files)))


def assert_declared(sample, fields):
    assert sample.keys() == fields.keys()
    for name, field in fields.items():
        shape = tuple(n if declared else None for n, declared in zip(sample[name].shape, field.shape, strict=True))
        assert (sample[name].dtype, shape) == (field.dtype, field.shape)
