"""What one step of a pipeline makes of the fields that reach it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hpcreader.core.errors import ConfigError, UnsuitableSample
from hpcreader.core.fields import Field, Fields, either_shape
from hpcreader.transforms.base import ColumnTransform, Transform
from hpcreader.transforms.bound import BoundTransform
from hpcreader.transforms.call import Call, CallResult
from hpcreader.transforms.geometry.random_crop import RandomCrop
from hpcreader.transforms.targets import Values


class Parsed(NamedTuple):
    where: str
    transform: Transform
    chance: float = 1

    @property
    def draws(self) -> int:
        return self.transform.draws + (self.chance < 1)


def bound_step(
    parsed: Parsed,
    earlier: list[BoundTransform],
    fields: Fields,
    values: dict[str, Values],
    results: Iterator[CallResult],
) -> BoundTransform:
    """It brings `values` up to date."""
    where, transform, chance = parsed
    by_row = {name: field.row for name, field in fields.items()} if isinstance(transform, ColumnTransform) else fields
    try:
        on = transform.targets(by_row, values)
        after: Fields | None = transform.output(by_row, on)
        if isinstance(transform, Call):
            result = next(results, None)
            after = result.fields if result else None
            values.update(result.values(fields, values) if result else {})
        elif chance == 1:
            values.update(zip(on.names, map(transform.output_values, on.values), strict=True))
        if after and chance < 1:
            after = _either(by_row, after)
        if after and by_row is not fields:
            after = {name: _stacked(name, field, fields[name].rows) for name, field in after.items()}
        _check_foreground(transform, earlier)
    except (ConfigError, UnsuitableSample) as error:
        raise ConfigError(f"{where}: {error}") from None
    slot = sum(step.slot is not None for step in earlier) if parsed.draws else None
    return BoundTransform(transform, on, slot, where, fields, after, chance)


def _either(before: Fields, after: Fields) -> Fields:
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        if not (old and new) or len(old.shape) != len(new.shape) or (old.dtype != new.dtype and new.kind != "boxes"):
            raise ConfigError(f'with `p`, field "{name}" would be {new} in some samples and {old} in others')
    return {name: replace(new, shape=either_shape(before[name].shape, new.shape)) for name, new in after.items()}


def _stacked(name: str, row: Field, rows: int) -> Field:
    if rows and not row.fixed:
        raise ConfigError(f'it would give the rows of the window "{name}" a shape that varies')
    return row.stacked(rows)


def _check_foreground(transform: Transform, earlier: list[BoundTransform]) -> None:
    if isinstance(transform, RandomCrop) and transform.foreground:
        for step in earlier:
            if transform.foreground.field in step.on.names or not isinstance(step.transform, ColumnTransform):
                raise ConfigError(f"`foreground` goes by the mask as it is stored, so it must come before {step.where}")
