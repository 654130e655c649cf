"""Every transform's name. A class is imported when a config names it, so a job loads only the libraries it needs."""

import pkgutil

from hpcreader.core.errors import ConfigError, unknown, users_own
from hpcreader.transforms.base import SampleTransform, Transform

TRANSFORMS = {
    "adjust_brightness": "colour.adjust:AdjustBrightness",
    "adjust_contrast": "colour.adjust:AdjustContrast",
    "adjust_saturation": "colour.adjust:AdjustSaturation",
    "bgr": "colour.bgr:Bgr",
    "call": "call:Call",
    "center_crop": "geometry.center_crop:CenterCrop",
    "color_jitter": "colour.color_jitter:ColorJitter",
    "colorize": "colour.colorize:Colorize",
    "cutout": "geometry.cutout:Cutout",
    "gaussian_blur": "colour.gaussian_blur:GaussianBlur",
    "grayscale": "colour.grayscale:Grayscale",
    "horizontal_flip": "geometry.flip:HorizontalFlip",
    "vertical_flip": "geometry.flip:VerticalFlip",
    "depth_flip": "geometry.flip:DepthFlip",
    "normalize": "values.normalize:Normalize",
    "pad": "geometry.pad:Pad",
    "random_affine": "geometry.random_affine:RandomAffine",
    "random_crop": "geometry.random_crop:RandomCrop",
    "random_resized_crop": "geometry.random_resized_crop:RandomResizedCrop",
    "random_resized_crop_with_fixed_aspect_ratio": "geometry.fixed_aspect_crop:FixedAspectCrop",
    "resize": "geometry.resize:Resize",
    "resized_center_crop": "geometry.resized_center_crop:ResizedCenterCrop",
    "sample_normalize": "values.sample_normalize:SampleNormalize",
    "scale": "values.scale:Scale",
    "ssd_crop": "geometry.ssd_crop:SsdCrop",
    "ssd_expand": "geometry.ssd_expand:SsdExpand",
    "subtract_mean": "values.subtract_mean:SubtractMean",
}


def transform_class(name: str) -> type[Transform]:
    """Of a built-in name, or of the user's own `package.module:Class`."""
    if name in TRANSFORMS:
        return pkgutil.resolve_name(f"{__package__}.{TRANSFORMS[name]}")
    if ":" not in name:
        raise ConfigError(unknown("transform", name, TRANSFORMS))
    found = users_own(name)
    if not (isinstance(found, type) and issubclass(found, SampleTransform)):
        raise ConfigError(f'"{name}" is no subclass of hpcreader.extend.Transform: a plain function goes in a `call`')
    return found
