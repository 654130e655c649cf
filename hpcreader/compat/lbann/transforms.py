"""The transforms of LBANN's image reader as ours, with the arguments that select its arithmetic."""

from hpcreader.compat.lbann.preprocessor import preprocessor_steps
from hpcreader.compat.lbann.steps import Step, step
from hpcreader.compat.prototext import Message
from hpcreader.core.errors import unknown
from hpcreader.syntax.tree import Text, Tree

_SIZE = ("height", "width")
_ZOOMED = (*_SIZE, "crop_height", "crop_width")
_RANGES = ("scale_min", "scale_max", "ar_min", "ar_max")
_JITTER = tuple(f"{end}_{what}_factor" for what in ("brightness", "contrast", "saturation") for end in ("min", "max"))
_MOTION = ("rotate_min", "rotate_max", "translate_h", "translate_w", "scale_min", "scale_max", "shear_min", "shear_max")

#: Each transform's integer fields and float fields. One that is absent is 0.
_FIELDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "resize": (_SIZE, ()),
    "center_crop": (_SIZE, ()),
    "random_crop": (_SIZE, ()),
    "resized_center_crop": (_ZOOMED, ()),
    "random_resized_crop_with_fixed_aspect_ratio": (_ZOOMED, ()),
    "random_resized_crop": (_SIZE, _RANGES),
    "horizontal_flip": ((), ("p",)),
    "vertical_flip": ((), ("p",)),
    "pad": (("pad",), ()),
    "colorize": ((), ()),
    "grayscale": ((), ()),
    "adjust_brightness": ((), ("factor",)),
    "adjust_contrast": ((), ("factor",)),
    "adjust_saturation": ((), ("factor",)),
    "color_jitter": ((), _JITTER),
    "cutout": (("num_holes", "length"), ()),
    "random_affine": ((), _MOTION),
    "to_lbann_layout": ((), ()),
    "normalize_to_lbann_layout": ((), ()),
    "normalize": ((), ()),
    "sample_normalize": ((), ()),
    "scale": ((), ("scale",)),
}


def image_transforms(reader: Message) -> list[Tree]:
    steps = preprocessor_steps(reader.block("image_preprocessor"))
    if steps and "transforms" in reader:
        reader.fault("image_preprocessor", 'is the old form of "transforms": keep one')
    for wrapper in reader.blocks("transforms"):
        if len(wrapper.fields) != 1:
            wrapper.faults.add(wrapper.name, 'each "transforms" block should hold one transform')
        for name in wrapper.fields:
            if name in _FIELDS:
                steps.append(_step(wrapper.block(name)))
            else:
                wrapper.faults.add(wrapper.at(name), unknown("LBANN transform", name, _FIELDS))

    # LBANN's pixels are BGR from the start, which first matters to the means.
    first_float = next((i for i, (name, _) in enumerate(steps) if name.endswith(("normalize", "scale"))), len(steps))
    steps.insert(first_float, (Text("bgr", reader.name.where), {}))
    return [{name: args} for name, args in steps]


def _step(message: Message) -> Step:
    name: str = message.name
    integers, floats = _FIELDS[name]
    args: Tree = {key: message.integer(key) for key in integers} | {key: message.number(key) for key in floats}
    if name == "random_resized_crop" and not args["scale_min"]:
        message.inert(*_RANGES, why='LBANN takes its defaults for all four unless "scale_min" is set')
        args = {key: args[key] for key in _SIZE}
    elif name == "to_lbann_layout":
        name, args = "scale", {"scale": 1 / 255}
    elif name.startswith("normalize"):
        args = {"means": message.numbers("means"), "stddevs": message.numbers("stddevs")}
        name, args = "normalize", args | ({"max_value": 1} if name == "normalize" else {})
    message.finish()
    return step(name, message.name, **args)
