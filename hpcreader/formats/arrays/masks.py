"""A mask must be of the size of what it covers."""

from hpcreader.core.errors import DataError
from hpcreader.core.fields import Field, Fields


def check_mask(mask: Field, fields: Fields) -> None:
    """Its axes must be a run of some other field's, which may have channels before or after them."""

    def lengths(field: Field) -> list[int | None]:
        return [length for length in field.shape if length != 1]

    own = lengths(mask)[-3:]  # a fourth axis is its own channels
    covered = {
        name: field for name, field in fields.items() if field.kind != "mask" and len(field.shape) >= min(2, len(own))
    }
    runs = (each[k : k + len(own)] for each in map(lengths, covered.values()) for k in range(len(each) + 1))
    if covered and all(field.fixed for field in (mask, *covered.values())) and own not in runs:
        name, field = next(iter(covered.items()))
        raise DataError(f'the mask is {mask.shape}, but field "{name}" is {field.shape}: they must be of one size')
