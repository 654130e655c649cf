"""What is to be done to a column, worked out in NumPy for all its samples at once. No pixel is touched here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hpcreader.core.columns import Views, rounded_up
from hpcreader.kernels import tables
from hpcreader.kernels.tables import AXES, LANES, Pass

#: One number for all samples, or an array with one for each.
Each = Any
#: A scale and a bias, each with as many axes as a sample.
Coefficients = tuple[np.ndarray, np.ndarray]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
GATHERED_AT_ONCE = 2**18  # bytes of equal rows that a thread takes in one turn
RESIZES = ("blend", "nearest", "bilinear")
ZERO = (0.0,)


class Span(NamedTuple):
    """One axis. Its index i is index `start + i * step` of the source from `low` to `high`, and padding elsewhere."""

    start: Each
    step: Each
    low: Each
    high: Each
    length: Each

    def cut(self, first: Each, length: Each) -> "Span":
        low, high = (np.minimum(np.maximum(end - first, 0), length) for end in (self.low, self.high))
        return Span(self.start + first * self.step, self.step, low, high, length)

    def flipped(self, where: Each) -> "Span":
        start, step, low, high, length = self
        turned = (start + (length - 1) * step, -step, length - high, length - low)
        return Span(*(np.where(where, new, old) for new, old in zip(turned, self, strict=False)), length)  # type: ignore[call-arg]

    def source(self) -> tuple[Each, Each]:
        """The first index of the source that is read, and the one after the last."""
        ends = self.start + self.low * self.step, self.start + (self.high - 1) * self.step
        some = self.low < self.high
        return np.minimum(*ends) * some, (np.maximum(*ends) + 1) * some


@dataclass(slots=True)
class ColumnPlan:
    """A column that has yet to be made. Each method gives a new plan, and `into` gives the passes that carry one out.

    Crops, pads and flips only change the spans, so any number of them costs one pass. Passes before the last write to
    scratch memory, which one sample after another reuses while it is still in the processor's cache.

        plan = ColumnPlan(views).crop((top, left), (height, width)).resized((224, 224)).flipped(-1, draws < 0.5)
    """

    source: Views
    spans: tuple[Span, ...] | None = None  # None while the whole source is wanted as it is
    fill: tuple[float, ...] | None = None  # one value, or one a channel; None while there is no padding
    passes: tuple[Pass, ...] = ()  # those that make `source` in scratch memory, if it does not exist yet
    scratch: Each = 0  # the bytes that they need
    origin: "ColumnPlan | None" = None  # the plan as it was when the first of them was added

    def __len__(self) -> int:
        return len(self.source)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def shape(self) -> tuple[Each, ...]:
        return tuple(self.source.shapes) if self.spans is None else tuple([span.length for span in self.spans])

    @property
    def initial(self) -> "ColumnPlan":
        """The plan before any pass, whose source is the stored arrays."""
        return self if self.origin is None else self.origin

    @property
    def is_copy(self) -> bool:
        """Whether its arrays already lie somewhere, whole and C-contiguous."""
        return self.spans is None and self.source.strides is None and not self.passes

    def shapes(self) -> np.ndarray:
        """A row a sample."""
        return _stacked(self.shape, len(self)).T

    def box_read(self) -> np.ndarray:
        """The part of the stored arrays that the result depends on: (2, axes, samples), the first and the end index."""
        spans = self.initial._spans()
        box = np.empty((2, len(spans), len(self)), np.int64)
        for axis, span in enumerate(spans):
            box[0, axis], box[1, axis] = span.source()
        return box

    def take(self, rows: np.ndarray) -> "ColumnPlan":
        """The plan for those samples alone."""

        def chosen(numbers: Each) -> Each:
            return numbers[rows] if np.shape(numbers) == (len(self),) else numbers

        spans = self.spans and tuple(Span(*map(chosen, span)) for span in self.spans)
        passes = tuple(each._replace(table=each.table.take(rows, axis=1)) for each in self.passes)
        origin = self.origin.take(rows) if self.origin is not None else None
        return ColumnPlan(self.source.take(rows), spans, self.fill, passes, chosen(self.scratch), origin)

    def crop(self, corner: Sequence[Each], size: Sequence[Each]) -> "ColumnPlan":
        """The part of the last axes that begins at `corner`. It lies within the arrays."""
        spans = self._spans()
        first = len(spans) - len(size)
        if first == 0 and len(self.fill or ZERO) > 1:
            return self.settled().crop(corner, size)
        return replace(self, spans=spans[:first] + tuple(map(Span.cut, spans[first:], corner, size)))

    def padded(self, corner: Sequence[Each], size: Sequence[Each], fill: tuple[float, ...] = ZERO) -> "ColumnPlan":
        """As `crop`, but the part may reach outside, where it gets the fill."""
        return replace((self if self.fill in (None, fill) else self.settled()).crop(corner, size), fill=fill)

    def flipped(self, axis: int, where: Each = True) -> "ColumnPlan":
        return self._with_span(axis, lambda span: span.flipped(where))

    def channels(self, count: int) -> "ColumnPlan":
        """The first channel, so many times."""
        return self._with_span(
            0, lambda span: Span(span.start, 0, (span.low > 0) * count, (span.high > 0) * count, count)
        )

    def resized(self, size: Sequence[Each], method: str = "antialiased") -> "ColumnPlan":
        """The last two axes, by the method `antialiased`, `bilinear` or `nearest`."""
        if all(np.equal(old, new).all() for old, new in zip(self.shape[-2:], size, strict=True)):
            return self
        if method == "nearest":
            return self._resized(size, ("nearest", bits_of(self.dtype)))
        if method == "bilinear" and self.dtype == np.uint8:
            return self._resized(size, ("bilinear",))
        blendable = self.as_type(blending_type(self.dtype))
        return blendable._resized(size, ("blend", blendable.dtype.name, method == "antialiased")).as_type(self.dtype)

    def as_type(self, dtype: np.dtype) -> "ColumnPlan":
        """Floats become the nearest integers."""
        return self if dtype == self.dtype else self.settled(dtype)

    def settled(self, dtype: np.dtype | None = None, coefficients: Coefficients | None = None) -> "ColumnPlan":
        """The same arrays, or `x * scale + bias` of them, made C-contiguous in scratch memory."""
        dtype = self.dtype if dtype is None else dtype
        target = self._room(dtype, self.shape)
        return self._after(self._place(target.addresses, dtype, coefficients), target, target.sizes())

    def edited(self, kernel: tuple, numbers: np.ndarray, into: np.dtype | None = None) -> "ColumnPlan":
        """After a kernel of `compiled/editing.py`, with a row of numbers a sample: in place, or `into` that type."""
        plan = self if self.is_copy and into is not None else self.owned()
        numbers = np.ascontiguousarray(np.broadcast_to(numbers, (len(self), numbers.shape[-1])), np.float64)
        target = plan.source if into is None else plan._room(into, plan.shape)
        table = plan._table(tables.EDIT_ROWS, target.addresses)
        table[tables.NUMBERS], table[tables.NUMBER_COUNT] = Views.of(numbers).addresses, numbers.shape[1]
        edit = Pass(kernel, table, (numbers,), work=16 * (int(table[tables.LENGTH + 4].max()) + numbers.shape[1]))
        return plan._after(edit, target, 0 if into is None else target.sizes())

    def owned(self) -> "ColumnPlan":
        """The same arrays, C-contiguous in scratch memory."""
        return self if self.passes and self.spans is None and self.source.strides is None else self.settled()

    def only_where(self, chosen: np.ndarray, before: "ColumnPlan") -> "ColumnPlan":
        """This plan for the chosen samples, and for the others the owned one that it was made from."""
        after, passes = self.owned(), list(before.passes)
        for each in after.passes[len(passes) :]:
            passes.append(each._replace(table=each.table.copy()))
            passes[-1].table[tables.LENGTH + 1] *= chosen  # with no planes, a kernel does nothing
        new, old = after.source, before.source
        addresses, shapes = np.where(chosen, new.addresses, old.addresses), np.where(chosen, new.shapes, old.shapes)
        return replace(after, source=replace(new, addresses=addresses, shapes=shapes), passes=tuple(passes))

    def into(self, targets: np.ndarray, coefficients: Coefficients | None = None) -> list[Pass]:
        """The passes that write the arrays to these addresses, C-contiguous; as float32 if there are coefficients."""
        if self.is_copy and coefficients is None:
            return [_copy(self.source, targets)]
        return self.placed_into(targets, coefficients)

    def placed_into(self, targets: np.ndarray, coefficients: Coefficients | None) -> list[Pass]:
        """As `into`, but with no short cut for a plain copy."""
        if coefficients and np.ndim(coefficients[0]) < len(self.source.shapes):  # they are for each row of a window
            coefficients = coefficients[0][None], coefficients[1][None]
        last = self._place(targets, FLOAT32 if coefficients else self.dtype, coefficients)
        return [*self._narrowed_passes(), last._replace(from_scratch=bool(self.passes))]

    def _spans(self) -> tuple[Span, ...]:
        return tuple([Span(0, 1, 0, length, length) for length in self.shape]) if self.spans is None else self.spans

    def _with_span(self, axis: int, change: Callable[[Span], Span]) -> "ColumnPlan":
        spans = list(self._spans())
        if axis % len(spans) == 0 and len(self.fill or ZERO) > 1:  # each channel must keep its own fill
            return self.settled()._with_span(axis, change)
        spans[axis] = change(spans[axis])
        return replace(self, spans=tuple(spans))

    def _room(self, dtype: np.dtype, shape: Sequence[Each]) -> Views:
        """The next free scratch memory."""
        addresses = np.zeros(len(self), np.int64) + self.scratch
        return Views(dtype, addresses, _stacked(shape, len(self)), None, self.source.memory)

    def _after(self, last: Pass, result: Views, size: Each) -> "ColumnPlan":
        passes = (*self._narrowed_passes(), last._replace(from_scratch=bool(self.passes), to_scratch=True))
        return ColumnPlan(result, None, None, passes, self.scratch + rounded_up(size, 64), self.initial)

    def _narrowed_passes(self) -> tuple[Pass, ...]:
        """A resize need make only what the spans take from it."""
        if self.spans is None or not self.passes or self.passes[-1].kernel[0] not in RESIZES:
            return self.passes
        table = self.passes[-1].table.copy()
        for axis, span in enumerate(self.spans[-2:]):
            table[tables.FIRST + axis], table[tables.STOP + axis] = span.source()
        return (*self.passes[:-1], self.passes[-1]._replace(table=table))

    def _resized(self, size: Sequence[Each], kernel: tuple) -> "ColumnPlan":
        itemsize = self.dtype.itemsize
        if self.fill or np.any(self.source.steps()[-1] * self._spans()[-1].step != itemsize):
            return self.settled()._resized(size, kernel)
        # The CPU writes whole tiles, which may reach beyond the last row and column.
        room = self._room(self.dtype, (*self.shape[:-2], size[0] + LANES, rounded_up(size[1] + LANES, LANES)))
        strides = room.steps()
        table = self._table(tables.RESIZE_ROWS, room.addresses)
        for axis, length in enumerate(size):
            table[tables.RESIZED + axis] = table[tables.STOP + axis] = length
        table[tables.PLANE], table[tables.PITCH] = strides[-2] * room.shapes[-2], strides[-2]
        lengths = table[[tables.LENGTH + 3, tables.LENGTH + 4, tables.RESIZED, tables.RESIZED + 1]].sum(axis=0)
        work = 3 * LANES * max(itemsize, 2) * (int(lengths.max()) + 4 * LANES)  # two bands, a tile and the weights
        result = replace(room, shapes=_stacked((*self.shape[:-2], *size), len(self)), strides=strides)
        return self._after(Pass(kernel, table, work=work), result, room.sizes())

    def _place(self, targets: np.ndarray, dtype: np.dtype, coefficients: Coefficients | None) -> Pass:
        axes, fill = len(self.shape), np.array(self.fill or ZERO).astype(self.dtype)
        by_channel = coefficients is None or all(part.size == len(part) for part in map(np.atleast_1d, coefficients))
        if axes > 2 and self.spans is None and self.source.strides is None and by_channel:  # long rows are quicker
            shapes = np.stack([self.source.shapes[0], self.source.shapes[1:].prod(axis=0)])
            flat = coefficients and (coefficients[0].reshape(-1, 1), coefficients[1].reshape(-1, 1))
            return ColumnPlan(replace(self.source, shapes=shapes))._place(targets, dtype, flat)
        table = self._table(tables.PLACE_ROWS, targets)
        table[tables.HIGH : tables.HIGH + AXES] = table[tables.LENGTH : tables.LENGTH + AXES]
        if self.fill:
            for span, axis in zip(self._spans(), _five_axes(axes), strict=True):
                if axis != 1:
                    table[tables.LOW + axis], table[tables.HIGH + axis] = span.low, span.high
            table[tables.FILL_STRIDE] = len(fill) > 1
        if coefficients is None:
            types = [bits_of(dtype)] * 2 if dtype == self.dtype else [_number_name(self.dtype), dtype.name]
            return Pass(("place", *types, None), table, (fill,))
        working = scaling_type(self.dtype)
        scale, bias = (np.array(part, working, order="C") for part in np.broadcast_arrays(*coefficients))
        for length, stride, axis in zip(scale.shape, scale.strides, _five_axes(axes), strict=True):
            if length > 1:
                table[tables.COEFFICIENT_STRIDE + axis] = stride // working.itemsize
        return Pass(("place", _number_name(self.dtype), dtype.name, working.name), table, (fill, scale, bias))

    def _table(self, rows: int, targets: np.ndarray) -> np.ndarray:
        """With the rows that all tables have filled in."""
        table = np.zeros((rows, len(self)), np.int64)
        table[tables.SOURCE], table[tables.TARGET] = self.source.addresses, targets
        table[tables.LENGTH : tables.LENGTH + AXES] = 1
        for span, stride, axis in zip(self._spans(), self.source.steps(), _five_axes(len(self.shape)), strict=True):
            table[tables.LENGTH + axis] *= span.length
            if rows > tables.EDIT_ROWS:
                table[tables.STRIDE + axis] = stride * span.step
                table[tables.SOURCE] += stride * span.start
        return table


@cache
def _five_axes(count: int) -> tuple[int, ...]:
    """Which of a table's axes each of an array's is. Those that share axis 1 are never cut, so they count as one."""
    if count < 3:
        return tuple(range(AXES - count, AXES))
    return (0, *(max(1, axis) for axis in range(AXES - count + 1, AXES)))


def _stacked(shape: Sequence[Each], count: int) -> np.ndarray:
    shapes = np.empty((len(shape), count), np.int64)
    for axis, length in enumerate(shape):
        shapes[axis] = length
    return shapes


def _copy(source: Views, targets: np.ndarray) -> Pass:
    sizes, count = source.sizes(), len(source)
    if len(sizes) == 1:
        size = sizes.item()
        run = max(1, GATHERED_AT_ONCE // max(size, 64))
        constants = source.addresses, targets, np.array([count, size, run])
        return Pass(("gather",), np.empty((0, -(-count // run)), np.int64), constants)
    return Pass(("copy",), np.stack([source.addresses, targets, sizes]))


def bits_of(dtype: np.dtype) -> str:
    """The type in which values are moved, so that one kernel serves all types of a size."""
    return f"uint{8 * dtype.itemsize}"


def _number_name(dtype: np.dtype) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


def scaling_type(dtype: np.dtype) -> np.dtype:
    """The narrowest float that holds the values of this type."""
    return FLOAT32 if dtype == FLOAT32 or dtype.itemsize <= 2 else FLOAT64


def blending_type(dtype: np.dtype) -> np.dtype:
    return dtype if dtype == np.uint8 else scaling_type(dtype)
