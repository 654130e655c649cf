import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from PIL import Image

from hpcreader.cli.sheet import MAX_SIDE, write_sheet
from hpcreader.core.errors import ConfigError
from hpcreader.core.fields import Field

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RED, BLUE, LIME, PAPER = (200, 10, 10), (10, 10, 200), (0, 255, 0), (34, 34, 38)


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheet") / "sheet.png"

    def draw(captions=None, **columns):
        fields = {
            name: Field(column[0].dtype, (None,) * column[0].ndim, kind) for name, (kind, column) in columns.items()
        }
        values = {name: column for name, (_, column) in columns.items()}
        write_sheet(path, values, fields, captions or [""] * len(next(iter(values.values()))))
        return np.asarray(Image.open(path))

    return draw


def plain(colour, height=20, width=20):
    return np.broadcast_to(np.array(colour, np.uint8)[:, None, None], (3, height, width)).copy()


def extent(sheet, colour):
    """Left, top, right and bottom of where a colour is."""
    rows, columns = np.nonzero((sheet == colour).all(axis=-1))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_ragged_images_keep_their_order_colour_and_proportions(draw):
    sheet = draw(data=("image", [plain(RED, 10, 20), plain(BLUE, 900, 300)]))
    red, blue = extent(sheet, RED), extent(sheet, BLUE)
    assert red[2] <= blue[0]
    assert (red[2] - red[0]) / (red[3] - red[1]) == 2
    assert (blue[3] - blue[1]) / (blue[2] - blue[0]) == pytest.approx(3, abs=0.05)


def test_a_clip_is_a_strip_from_its_first_frame_to_its_last(draw):
    clip = np.stack([plain((100, 10 * frame, 0)) for frame in range(16)], axis=1)
    sheet = draw(data=("clip", clip[None]))
    lefts = [extent(sheet, (100, 10 * frame, 0))[0] for frame in (0, 2, 4, 6, 9, 11, 13, 15)]
    assert lefts == sorted(set(lefts))


def test_a_box_surrounds_its_pixels_and_shows_its_label(draw):
    image = plain(BLUE, 300, 448)
    image[:, 100:200, 50:250] = plain(RED, 100, 200)
    columns = {"data": ("image", [image]), "boxes": ("boxes", [np.float32([[50, 100, 250, 200]])])}
    sheets = [draw(**columns, label=("per_box", [np.array([label])])) for label in (0, 8)]
    np.testing.assert_allclose(extent(sheets[0], LIME), extent(sheets[0], RED), atol=3)
    assert (sheets[0] != sheets[1]).any()


def test_normalised_pixels_look_as_they_did(draw):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 32, 32), np.uint8)
    below_heading = np.s_[40:]
    normalised = draw(data=("image", ((image - 114.0) / 58).astype(np.float32)))
    np.testing.assert_array_equal(normalised[below_heading], draw(data=("image", image))[below_heading])


def test_single_bad_pixels_show_in_a_large_image(draw):
    image = np.zeros((1, 3, 1000, 1000), np.float32)
    image[0, 1, 500, [100, 500, 900]] = np.nan, np.inf, -np.inf
    sheet = draw(data=("image", image))
    lefts = [extent(sheet, colour)[0] for colour in ((255, 0, 255), (255, 255, 0), (0, 255, 255))]
    np.testing.assert_allclose(np.diff(lefts), 0.4 * 224, atol=1)


def test_a_bad_value_that_is_not_drawn_is_in_the_caption(draw):
    volume = np.zeros((1, 9, 9, 9), np.float32)
    sound = draw(["[1 not finite] a"], data=("array", volume))
    volume[0, 0, 0, 0] = np.nan
    np.testing.assert_array_equal(draw(["a"], data=("array", volume)), sound)


def test_arrays_are_shown_in_any_usual_layout(draw):
    plane = np.arange(120, dtype=np.int16).reshape(10, 12)
    volume = np.zeros((7, 10, 12), np.int16)
    volume[3] = plane
    channels = np.stack([volume, volume * 0, volume * 0, volume * 0])
    expected = draw(data=("image", plane[None, None]))[40:]
    for layout in (plane, plane[..., None], np.dstack([plane] * 3), volume, channels, np.moveaxis(channels, 0, -1)):
        np.testing.assert_array_equal(draw(data=("array", layout[None]))[40:], expected)


def test_captions_in_any_script_can_be_told_apart(draw):
    captions = ["", "é", "è", "кот", "кит", "猫", "犬", "\udcff", "\0", "a" * 5000 + "1", "a" * 5000 + "2"]
    assert len({draw([caption], data=("image", [plain(RED)])).tobytes() for caption in captions}) == len(captions)


@pytest.mark.parametrize(("kind", "shape"), [("image", (3, 4, 4)), ("clip", (3, 16, 4, 4))])
def test_a_large_batch_gives_a_bounded_sheet(draw, kind, shape):
    assert max(draw(data=(kind, np.zeros((2000, *shape), np.uint8))).shape) <= MAX_SIDE


def test_nothing_to_draw(draw):
    with pytest.raises(ConfigError, match=r'"data" float32 .*\.npz'):
        draw(data=("array", np.zeros((4, 64), np.float32)), label=("array", np.zeros(4, np.int64)))


@settings(max_examples=40)
@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
        arrays.array_shapes(min_dims=3, max_dims=6, min_side=2, max_side=6),
    )
)
def test_any_numbers_can_be_drawn(draw, batch):
    assert (draw(data=("array", batch))[42, 6] != PAPER).any()
