"""`image_preprocessor`, which LBANN had before `transforms`. Its blocks run in a fixed order."""

from collections.abc import Iterator

from hpcreader.compat.lbann.steps import Step, step
from hpcreader.compat.prototext import Message


def preprocessor_steps(preprocessor: Message) -> list[Step]:
    if preprocessor.flag("disable"):
        return []
    steps: list[Step] = []
    active = []
    for name, translate in _BLOCKS.items():
        block = preprocessor.block(name)
        if name in preprocessor and not block.flag("disable"):
            active.append(name)
            steps += translate(block)
            block.allow("name")
            block.finish()
    if {"subtractor", "normalizer"} <= set(active):
        preprocessor.fault("normalizer", 'cannot stand beside "subtractor": disable one')
    preprocessor.allow("raw_width", "raw_height", "raw_num_channels")
    preprocessor.finish()
    return steps


def _cropper(block: Message) -> Iterator[Step]:
    block.refuse("adaptive_interpolation", why="resizing is bilinear")
    height, width = block.integer("crop_height"), block.integer("crop_width")
    resized = {"height": block.integer("resized_height"), "width": block.integer("resized_width")}
    random = block.flag("crop_randomly")
    if any(resized.values()):
        name = "random_resized_crop_with_fixed_aspect_ratio" if random else "resized_center_crop"
        yield step(name, block.name, **resized, crop_height=height, crop_width=width)
    else:
        yield step("random_crop" if random else "center_crop", block.name, height=height, width=width)


def _resizer(block: Message) -> Iterator[Step]:
    block.refuse("adaptive_interpolation", why="resizing is bilinear")
    yield step("resize", block.name, height=block.integer("resized_height"), width=block.integer("resized_width"))


def _augmenter(block: Message) -> Iterator[Step]:
    block.refuse("rotation", "horizontal_shift", "vertical_shift", "shear_range", why="use random_affine")
    yield from (step(name, block.at(name), p=0.5) for name in ("horizontal_flip", "vertical_flip") if block.flag(name))


def _decolorizer(block: Message) -> Iterator[Step]:
    block.refuse("pick_1ch", why="grey is a mix of the three channels")
    yield step("grayscale", block.name)


def _colorizer(block: Message) -> Iterator[Step]:
    yield step("colorize", block.name)


def _subtractor(block: Message) -> Iterator[Step]:
    block.refuse("image_to_sub", "image_to_div", why="use subtract_mean, with the mean image as a .npy file")
    means, stddevs = block.numbers("channel_mean"), block.numbers("channel_stddev")
    yield step("normalize", block.name, means=means or [0], stddevs=stddevs or [1])


def _normalizer(block: Message) -> Iterator[Step]:
    scale, centre, spread, z_score = map(block.flag, ("scale", "subtract_mean", "unit_variance", "z_score"))
    if z_score or (centre and spread):
        yield step("sample_normalize", block.name, per_channel=True)
    else:
        block.refuse("subtract_mean", "unit_variance", why="only the two together, a z-score, can be")
        yield step("scale", block.name, scale=1 / 255 if scale else 1)


def _unsupported(block: Message) -> Iterator[Step]:
    block.faults.add(block.name, f'"{block.name}" cannot be honoured: write it as a "call" transform')
    block.allow(*block.fields)
    return iter(())


_BLOCKS = {
    "cropper": _cropper,
    "resizer": _resizer,
    "augmenter": _augmenter,
    "decolorizer": _decolorizer,
    "colorizer": _colorizer,
    "subtractor": _subtractor,
    "normalizer": _normalizer,
    "noiser": _unsupported,
    "patch_extractor": _unsupported,
}
