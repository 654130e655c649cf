"""Every transform's name. A class is imported when a config names it, so a job loads only the libraries it needs."""

import pkgutil

from hpcreader.transforms.base import Transform

TRANSFORMS = {
    "adjust_brightness": "adjust:AdjustBrightness",
    "adjust_contrast": "adjust:AdjustContrast",
    "adjust_saturation": "adjust:AdjustSaturation",
    "bgr": "bgr:Bgr",
    "call": "call:Call",
    "center_crop": "center_crop:CenterCrop",
    "color_jitter": "color_jitter:ColorJitter",
    "colorize": "colorize:Colorize",
    "cutout": "cutout:Cutout",
    "grayscale": "grayscale:Grayscale",
    "horizontal_flip": "flip:HorizontalFlip",
    "vertical_flip": "flip:VerticalFlip",
    "depth_flip": "flip:DepthFlip",
    "normalize": "normalize:Normalize",
    "pad": "pad:Pad",
    "random_affine": "random_affine:RandomAffine",
    "random_crop": "random_crop:RandomCrop",
    "random_resized_crop": "random_resized_crop:RandomResizedCrop",
    "random_resized_crop_with_fixed_aspect_ratio": "fixed_aspect_crop:FixedAspectCrop",
    "resize": "resize:Resize",
    "resized_center_crop": "resized_center_crop:ResizedCenterCrop",
    "sample_normalize": "sample_normalize:SampleNormalize",
    "scale": "scale:Scale",
    "ssd_crop": "ssd_crop:SsdCrop",
    "ssd_expand": "ssd_expand:SsdExpand",
    "subtract_mean": "subtract_mean:SubtractMean",
}


def transform_class(name: str) -> type[Transform]:
    return pkgutil.resolve_name(f"{__package__}.{TRANSFORMS[name]}")
