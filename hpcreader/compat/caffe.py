"""The data layers of a Caffe or video-caffe net, compiled to readers."""

from collections.abc import Iterator
from typing import NamedTuple

from hpcreader.compat.prototext import Message
from hpcreader.syntax.tree import Text, Tree, fault, placed

#: By a layer's type, in lower case and without the underscores of old nets: our reader and the layer's parameters.
_LAYERS = {
    "hdf5data": ("caffe_hdf5", "hdf5_data_param"),
    "imagedata": ("image", "image_data_param"),
    "videodata": ("video", "video_data_param"),
}
_DATABASE_LAYERS = ("data", "annotateddata", "windowdata")
_PHASES = {"train": "train", "0": "train", "test": "test", "1": "test"}
_MAX_RULES = 64
_OLD_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


class _State(NamedTuple):
    phase: str
    stages: frozenset[str]
    level: int


class _Rule:
    def __init__(self, message: Message) -> None:
        phase = message.text("phase")
        if phase and phase.lower() not in _PHASES:
            message.fault("phase", f'is "{phase}", but should be TRAIN or TEST')
        self.phase = _PHASES.get(phase.lower())
        self.stages, self.not_stages = frozenset(message.texts("stage")), frozenset(message.texts("not_stage"))
        self.levels = range(message.integer("min_level", -(2**31)), message.integer("max_level", 2**31) + 1)
        message.finish()

    def matches(self, state: _State) -> bool:
        in_stage = self.stages <= state.stages and not self.not_stages & state.stages
        return self.phase in (None, state.phase) and in_stage and state.level in self.levels


def caffe_config(net: Message) -> Tree:
    readers = []
    for layer in net.blocks("layer") + net.blocks("layers"):
        kind = layer.text("type").lower().replace("_", "")
        if kind in _DATABASE_LAYERS:
            layer.fault("type", f"is {layer.text('type')}: only HDF5Data, ImageData and VideoData layers can be read")
        elif kind in _LAYERS:
            roles = list(_roles(layer, net.block("state")))
            for role, phase in roles:
                reader = _reader(layer, *_LAYERS[kind], phase) | {"role": role}
                if role == "test" and ("train", "train") in roles:  # the net asks for one source in both phases
                    reader["shares_samples"] = True
                readers.append(placed(reader, layer.name))
    if not readers:
        net.faults.raise_any()
        raise fault(net.name, "the net has no HDF5Data, ImageData or VideoData layer")
    return {Text("reader", net.name.where): readers}


def _roles(layer: Message, default: Message) -> Iterator[tuple[str, str]]:
    """A role for each phase that the layer is active in. One that needs a stage is named after it."""
    include, exclude = ([_Rule(rule) for rule in layer.blocks(kind)] for kind in ("include", "exclude"))
    if len(include + exclude) > _MAX_RULES:
        raise fault(layer.name, f"a layer may have {_MAX_RULES} rules")
    if include and exclude:
        layer.fault("exclude", 'cannot stand beside "include"')
    always, level = frozenset(default.texts("stage")), default.integer("level")

    def phases(stages: frozenset[str]) -> list[str]:
        states = (_State(phase, always | stages, level) for phase in ("train", "test"))
        rules, wanted = include or exclude, bool(include)
        return [state.phase for state in states if any(rule.matches(state) for rule in rules) == wanted]

    plain = phases(frozenset())
    roles = {phase: phase for phase in plain}
    for stages in dict.fromkeys(rule.stages - always for rule in include):
        staged = [phase for phase in phases(stages) if phase not in plain]
        roles |= {"-".join([phase] * (len(staged) > 1) + sorted(stages)): phase for phase in staged}
    if not roles:
        layer.fault("include" if include else "exclude", f"leaves the layer out of both phases at level {level}")
    yield from roles.items()


def _reader(layer: Message, name: str, param_name: str, phase: str) -> Tree:
    param, tops = layer.block(param_name), layer.texts("top")
    source = param.text("source")
    if not source:
        param.fault("source", "is needed")
    reader: Tree = {"name": name, "shuffle": param.flag("shuffle"), "data_filename": source or "?"}
    if name != "caffe_hdf5" or "batch_size" in param:
        reader[Text("mini_batch_size", param.at("batch_size").where)] = param.integer("batch_size", 1)
    if name == "caffe_hdf5":
        layer.refuse("transform_param", why="Caffe's HDF5Data layer takes none")
        fields = {top: {"dtype": "float32"} for top in tops}
        reader |= {"data_filedir": ".", "sample": "row", "fields": fields, "unpack": False}
    else:
        param.refuse("rand_skip", why="an epoch starts at its first sample; use shuffle")
        reader |= {"data_filedir": param.text("root_folder") or ".", "transforms": _transforms(layer, param, phase)}
    if name == "video":
        reader[Text("new_length", param.at("new_length").where)] = param.integer("new_length", 1)
    layer.allow("name", "phase", "loss_weight")
    param.finish()
    layer.finish()
    return reader


def _transforms(layer: Message, param: Message, phase: str) -> list[Tree]:
    given = layer.block("transform_param")
    if layer.name == "layers":
        given.fields |= {name: param.fields[name] for name in _OLD_TRANSFORM_FIELDS if name in param}
        param.allow(*_OLD_TRANSFORM_FIELDS)
    else:
        param.inert(*_OLD_TRANSFORM_FIELDS, why='Caffe reads it from "transform_param"')
    steps: list[Tree] = []

    def add(name: str, at: Text, **args: object) -> None:
        steps.append({Text(name, at.where): args})

    colour = param.flag("is_color", True)
    if not colour:
        add("grayscale", param.at("is_color"))
    height, width = param.integer("new_height"), param.integer("new_width")
    if height and width:
        add("resize", param.at("new_height"), height=height, width=width, antialias=False)
    elif height or width:
        param.fault("new_height", 'and "new_width" go together')
    if colour:
        add("bgr", layer.name)
    mean_file, means = given.text("mean_file"), given.numbers("mean_value")
    if mean_file and means:
        given.fault("mean_value", 'cannot stand beside "mean_file"')
    elif mean_file:  # it is the size of the image before the crop
        add("subtract_mean", mean_file, mean_file=mean_file)
    if size := given.integer("crop_size"):
        if phase == "train":
            add("random_crop", given.at("crop_size"), height=size, width=size)
        else:
            add("center_crop", given.at("crop_size"), height=size, width=size, rounding="down")
    if given.flag("mirror"):
        add("horizontal_flip", given.at("mirror"), p=0.5)
    if means:
        add("subtract_mean", given.at("mean_value"), means=means)
    if (scale := given.number("scale", 1)) != 1 or not (mean_file or means):  # Caffe's pixels are always floats
        add("scale", given.at("scale"), scale=scale)
    given.inert("force_color", "force_gray", why="Caffe applies it only to database records")
    given.finish()
    return steps
