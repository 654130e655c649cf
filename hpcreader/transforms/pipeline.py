"""A reader's transforms, from the config's words to a bound pipeline."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from pydantic import ValidationError

from hpcreader.config.model import Fraction, Reader, Section, TransformSpec
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.core.fields import Fields
from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.base import ColumnTransform
from hpcreader.transforms.binding import Parsed, bound_step
from hpcreader.transforms.bound import BoundPipeline, BoundTransform
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.geometry.tile import Tile
from hpcreader.transforms.table import transform_class
from hpcreader.transforms.targets import Values
from hpcreader.transforms.values.affine import Affine


class Chance(Section):
    p: Fraction


class Pipeline:
    """Checked transforms. Making one raises `ConfigError` with every fault of their names and arguments.

    bound = Pipeline(reader.transforms).bind(fields)
    plans = bound.plan(plans, draws)
    """

    def __init__(self, specs: Sequence[TransformSpec]) -> None:
        self._parsed: list[Parsed] = []
        faults = []
        for spec in specs:
            try:
                self._parsed.append(_parse(spec))
            except ConfigError as error:
                faults.append(str(error))
        if faults:
            raise ConfigError("\n".join(faults))
        #: How many uniform numbers a sample needs, for each random step in order.
        self.draw_counts = [each.draws for each in self._parsed if each.draws]
        self.random = bool(self.draw_counts)

    def bind(
        self, fields: Fields, results: Sequence[CallResult] = (), tile: Tile | None = None, fuse: bool = True
    ) -> BoundPipeline:
        """Raises `ConfigError` if a transform does not suit the fields that would reach it.

        `results` has what each `call` was seen to return. Binding stops at the first for which it has nothing.
        """
        steps: list[BoundTransform] = []
        values: dict[str, Values] = {}
        assumed: dict[str, str] = {}
        known = iter(results)
        for parsed in self._parsed:
            steps.append(step := bound_step(parsed, steps, fields, values, known))
            if step.after is None:
                break
            fields = step.after
            assumed = {n: assumed.get(n, step.where) for n in fields if n in values and values[n].assumed_unit}
        coefficients: dict[str, Coefficients] = {}
        while fuse and steps and _fuse(steps[-1], coefficients, len(tile.shard.grid) if tile else 0):
            fields = steps.pop().before
        if tile and (not steps or steps[-1].after):
            steps.append(bound_step(Parsed(tile.where, tile), steps, fields, values, known))
            fields = steps[-1].after or fields
        owners = len(list(takewhile(lambda step: isinstance(step.transform, ColumnTransform), steps)))
        fixed = len(list(takewhile(_is_fixed, steps[:owners])))
        sent = steps[owners].before if steps[owners:] else fields
        return BoundPipeline(tuple(steps), fixed, owners, sent, fields, coefficients, self.draw_counts, assumed)


def _fuse(step: BoundTransform, later: dict[str, Coefficients], tiled_axes: int) -> bool:
    """Fold the step into the scale and bias that follow it, if it can be."""
    transform, on, by_row = step.transform, step.on, {name: field.row for name, field in step.before.items()}
    if not (isinstance(transform, Affine) and step.chance == 1 and transform.fits_every_sample(by_row, on)):
        return False
    own = [transform.coefficients(len(by_row[n].shape), values) for n, values in zip(on.names, on.values, strict=True)]
    if tiled_axes and any(max(part.shape[-tiled_axes:], default=1) > 1 for pair in own for part in pair):
        return False
    for name, (scale, bias) in zip(on.names, own, strict=True):
        later_scale, later_bias = later.get(name, (1.0, 0.0))
        later[name] = (scale * later_scale, bias * later_scale + later_bias)
    return True


def _is_fixed(step: BoundTransform) -> bool:
    assert step.after
    keeps_bytes = all(step.after[name].dtype == np.uint8 or step.after[name].kind == "mask" for name in step.on.names)
    return step.slot is None and step.transform.framewise and keeps_bytes


def _where(spec: TransformSpec, text: str) -> str:
    return f"{spec.where}: {text}" if spec.where else text


def _parse(spec: TransformSpec) -> Parsed:
    try:
        model = transform_class(spec.name)
    except ConfigError as error:
        raise ConfigError(_where(spec, str(error))) from None
    try:
        args = dict(spec.args)
        chance = Chance(p=args.pop("p")).p if "p" in args and "p" not in model.model_fields else 1
        transform = model.model_validate(args)
        return Parsed(_where(spec, spec.name), transform.at_random() if chance < 1 else transform, chance)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(str(part) for part in fault["loc"])
            if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
                faults.append(unknown("argument", key, model.model_fields))
            elif fault["type"] == "missing":
                faults.append(f'the argument "{key}" is missing')
            elif fault["type"] == "value_error":
                faults.append(f"{key}: " * bool(key) + str(fault["ctx"]["error"]))
            elif fault["type"] != "too_short" or not fault["input"]:  # a list is also "short" if its items are wrong
                faults.append(f"{key} is {fault['input']!r}: {fault['msg'].lower()}")
        raise ConfigError("\n".join(_where(spec, f"{spec.name}: {fault}") for fault in faults)) from None


def pipelines_of(reader: Reader, roles: Iterable[str]) -> dict[str, Pipeline]:
    main = Pipeline(reader.transforms)
    if reader.validation_transforms is not None:
        held_out = Pipeline(reader.validation_transforms)
    elif main.random and set(roles) != {reader.role}:
        raise ConfigError(
            f"{reader.where}: the transforms are random, so the validation split cannot inherit them: "
            'give "validation_transforms" ([] for none)'
        )
    else:
        held_out = main
    return {role: main if role == reader.role else held_out for role in roles}
