"""A reader's transforms, from the config's words to a bound pipeline."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from pydantic import ValidationError

from hpcreader.config.model import Reader, TransformSpec
from hpcreader.core.errors import ConfigError, UnsuitableSample, unknown
from hpcreader.core.fields import Fields
from hpcreader.kernels.plan import Coefficients
from hpcreader.transforms.base import ColumnTransform, Transform
from hpcreader.transforms.bound import BoundPipeline, BoundTransform
from hpcreader.transforms.call import Call, CallResult
from hpcreader.transforms.table import transform_class
from hpcreader.transforms.targets import Values
from hpcreader.transforms.values.affine import Affine


class Pipeline:
    """Checked transforms. Making one raises `ConfigError` with every fault of their names and arguments.

    bound = Pipeline(reader.transforms).bind(fields)
    plans = bound.plan(plans, draws)
    """

    def __init__(self, specs: Sequence[TransformSpec]) -> None:
        self._transforms: list[tuple[str, Transform]] = []
        faults = []
        for spec in specs:
            try:
                self._transforms.append((_where(spec, spec.name), _parse(spec)))
            except ConfigError as error:
                faults.append(str(error))
        if faults:
            raise ConfigError("\n".join(faults))
        #: How many uniform numbers a sample needs, for each random step in order.
        self.draw_counts = [transform.draws for _, transform in self._transforms if transform.draws]
        self.random = bool(self.draw_counts)

    def bind(self, fields: Fields, results: Sequence[CallResult] = ()) -> BoundPipeline:
        """Raises `ConfigError` if a transform does not suit the fields that would reach it.

        `results` has what each `call` was seen to return. Binding stops at the first for which it has nothing.
        """
        steps: list[BoundTransform] = []
        values: dict[str, Values] = {}
        slots, known = iter(range(len(self.draw_counts))), iter(results)
        for where, transform in self._transforms:
            try:
                on = transform.targets(fields, values)
                after: Fields | None = transform.output(fields, on)
            except (ConfigError, UnsuitableSample) as error:
                raise ConfigError(f"{where}: {error}") from None
            if isinstance(transform, Call):
                result = next(known, None)
                after = result.fields if result else None
                values = result.values(fields, values) if result else {}
            else:
                values.update(zip(on.names, map(transform.output_values, on.values), strict=True))
            steps.append(BoundTransform(transform, on, next(slots) if transform.draws else None, where, fields, after))
            if after is None:
                break
            fields = after

        coefficients: dict[str, Coefficients] = {}
        while steps and _fuse(steps[-1], coefficients):
            fields = steps.pop().before
        owners = len(list(takewhile(lambda step: isinstance(step.transform, ColumnTransform), steps)))
        fixed = len(list(takewhile(_is_fixed, steps[:owners])))
        sent = steps[owners].before if steps[owners:] else fields
        return BoundPipeline(tuple(steps), fixed, owners, sent, fields, coefficients)


def _fuse(step: BoundTransform, later: dict[str, Coefficients]) -> bool:
    """Fold the step into the scale and bias that follow it, if it can be."""
    transform, on = step.transform, step.on
    if not (isinstance(transform, Affine) and transform.fits_every_sample(step.before, on)):
        return False
    for name, values in zip(on.names, on.values, strict=True):
        scale, bias = transform.coefficients(len(step.before[name].shape), values)
        later_scale, later_bias = later.get(name, (1.0, 0.0))
        later[name] = (scale * later_scale, bias * later_scale + later_bias)
    return True


def _is_fixed(step: BoundTransform) -> bool:
    assert step.after
    keeps_bytes = all(step.after[name].dtype == np.uint8 for name in step.on.names)
    return step.slot is None and step.transform.framewise and keeps_bytes


def _where(spec: TransformSpec, text: str) -> str:
    return f"{spec.where}: {text}" if spec.where else text


def _parse(spec: TransformSpec) -> Transform:
    try:
        model = transform_class(spec.name)
    except ConfigError as error:
        raise ConfigError(_where(spec, str(error))) from None
    try:
        return model.model_validate(spec.args)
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
