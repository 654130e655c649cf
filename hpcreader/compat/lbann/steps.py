"""One of our transforms, set to do what LBANN's of that name does."""

from hpcreader.syntax.tree import Text, Tree

Step = tuple[Text, Tree]

_OPTIONS: dict[str, Tree] = {
    "resize": {"antialias": False},
    "center_crop": {"rounding": "up"},
    "resized_center_crop": {"antialias": False, "rounding": "up", "crop_first": True},
    "random_resized_crop_with_fixed_aspect_ratio": {"antialias": False},
    "random_resized_crop": {"antialias": False, "distribution": "lbann"},
    "cutout": {"distribution": "lbann"},
    "random_affine": {"interpolation": "bilinear", "border": "replicate"},
}


def step(name: str, at: Text, **args: object) -> Step:
    return Text(name, at.where), args | _OPTIONS.get(name, {})
