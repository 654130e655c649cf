"""A reader's transforms, from the config's words to a plan."""

from collections.abc import Sequence

import numpy as np
from pydantic import ValidationError

from hpcreader.config.model import TransformSpec
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.core.fields import Fields
from hpcreader.transforms.affine import Affine, Coefficients
from hpcreader.transforms.base import Transform
from hpcreader.transforms.call import Call
from hpcreader.transforms.plan import Plan, Step, bind
from hpcreader.transforms.table import TRANSFORMS, transform_class
from hpcreader.transforms.targets import Values


class Pipeline:
    """Checked transforms. Making one raises `ConfigError` with every fault of their names and arguments.

    plan = Pipeline(reader.transforms).bind(fields)
    sample = plan.apply(sample, draws)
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

    def bind(self, fields: Fields) -> Plan:
        """Raises `ConfigError` if a transform does not suit the fields that would reach it."""
        steps: list[Step] = []
        stages = [fields]  # the fields before each bound step, and after the last
        values: dict[str, Values] = {}
        slots = iter(range(len(self.draw_counts)))
        open_ended = False
        for where, transform in self._transforms:
            on = None
            if not open_ended:
                try:
                    on, after = bind(transform, stages[-1], values)
                except ConfigError as error:
                    raise ConfigError(f"{where}: {error}") from None
                stages.append(after)
            steps.append(Step(transform, on, next(slots) if transform.draws else None, where))
            open_ended |= isinstance(transform, Call)

        affine: dict[str, Coefficients] = {}
        while not open_ended and steps and _fuse(steps[-1], stages[-2], affine):
            del steps[-1], stages[-1]
        fixed = 0
        while fixed < len(steps) and _is_fixed(steps[fixed], stages[fixed + 1]):
            fixed += 1
        affine = {name: (np.array(s, np.float32), np.array(b, np.float32)) for name, (s, b) in affine.items()}
        return Plan(tuple(steps), fixed, stages[-1], values, open_ended, affine)


def _fuse(step: Step, fields: Fields, later: dict[str, Coefficients]) -> bool:
    """Fold the step into the scale and bias that follow it, if it can be."""
    transform, on = step.transform, step.on
    if not (isinstance(transform, Affine) and on and transform.fits_every_sample(fields, on)):
        return False
    for name, values in zip(on.names, on.values, strict=True):
        scale, bias = transform.coefficients(len(fields[name].shape), values)
        later_scale, later_bias = later.get(name, (1.0, 0.0))
        later[name] = (scale * later_scale, bias * later_scale + later_bias)
    return True


def _is_fixed(step: Step, after: Fields) -> bool:
    if step.slot is not None or step.on is None or not step.transform.framewise:
        return False
    return all(after[name].dtype == np.uint8 for name in step.on.names)


def _where(spec: TransformSpec, text: str) -> str:
    return f"{spec.where}: {text}" if spec.where else text


def _parse(spec: TransformSpec) -> Transform:
    if spec.name not in TRANSFORMS:
        raise ConfigError(_where(spec, unknown("transform", spec.name, TRANSFORMS)))
    model = transform_class(spec.name)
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
