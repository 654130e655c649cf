"""Raw memory and short vectors, which Numba lacks. LLVM turns the vectors into whatever the processor has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_jitable, register_model

BYTE, INT, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
inlined = register_jitable(forceinline=True, error_model="numpy")


class Lanes(types.Type):
    def __init__(self, dtype: str, count: int) -> None:
        self.stored, self.count = np.dtype(dtype), count
        self.vector = ir.VectorType(_element(self.stored), count)
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _instructions(result: Any, arguments: Sequence[Any], emit: Callable[..., Any]) -> tuple:
    """What `intrinsic` wants: a signature, and a function that emits the code."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result == types.void else value

    return result(*arguments), generate


@intrinsic
def pointer(typing: Any, address: Any, kind: Any) -> tuple:
    """Index it as an array of that NumPy type."""
    element = _element(np.dtype(kind.instance_type.name))
    result = types.CPointer(kind.instance_type)
    return _instructions(result, [types.int64, kind], lambda builder, at, _: builder.inttoptr(at, element.as_pointer()))


@inlined
def cell(table: int, n: int, i: int, row: int) -> int:
    return pointer(table, np.int64)[row * n + i]


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, size: Any) -> tuple:
    def emit(builder: ir.IRBuilder, target: Any, source: Any, size: Any) -> None:
        move = builder.module.declare_intrinsic("llvm.memcpy", [BYTE.as_pointer(), BYTE.as_pointer(), WORD])
        builder.call(move, [_at(builder, target, BYTE), _at(builder, source, BYTE), size, ir.IntType(1)(0)])

    return _instructions(types.void, [types.int64] * 3, emit)


@intrinsic
def prefetch(typing: Any, address: Any) -> tuple:
    """Start to bring that address into the cache. It need not be valid."""

    def emit(builder: ir.IRBuilder, address: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer(), INT, INT, INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [BYTE.as_pointer()], kind)
        builder.call(hint, [_at(builder, address, BYTE), INT(0), INT(3), INT(1)])

    return _instructions(types.void, [types.int64], emit)


@intrinsic
def claim(typing: Any, counter: Any) -> tuple:
    """The next number from a counter that threads share."""
    return _instructions(
        types.int64,
        [types.int64],
        lambda builder, at: builder.atomic_rmw("add", _at(builder, at, WORD), WORD(1), "monotonic"),
    )


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> tuple:
    """Call the C function at that address with a tuple of int64."""

    def emit(builder: ir.IRBuilder, function: Any, packed: Any) -> Any:
        kind = ir.FunctionType(WORD, [WORD] * len(arguments))
        values = [builder.extract_value(packed, index) for index in range(len(arguments))]
        return builder.call(builder.inttoptr(function, kind.as_pointer()), values)

    return _instructions(types.int64, [types.int64, types.UniTuple(types.int64, len(arguments))], emit)


def loader(dtype: str, count: int, step: int = 1) -> Any:
    """`load(address)` gives `count` values that are `step` apart, and reads nothing beyond the outermost."""
    lanes, size = Lanes(dtype, count), np.dtype(dtype).itemsize
    lowest, span = min(0, step * (count - 1)), abs(step) * (count - 1) + 1

    def emit(builder: ir.IRBuilder, address: Any) -> Any:
        result = ir.Constant(lanes.vector, None)
        for start in sorted({min(first, span - count) + lowest for first in range(0, span, count)}):
            part = builder.load(_at(builder, address, lanes.vector, start * size), align=1)
            places = [lane * step - start for lane in range(count)]
            order = [count + place if 0 <= place < count else lane for lane, place in enumerate(places)]
            result = _shuffle(builder, result, part, order)
        return result

    return intrinsic(lambda typing, address: _instructions(lanes, [types.int64], emit))


@intrinsic
def store(typing: Any, address: Any, lanes: Lanes) -> tuple:
    def emit(builder: ir.IRBuilder, address: Any, values: Any) -> None:
        builder.store(values, _at(builder, address, lanes.vector), align=1)

    return _instructions(types.void, [types.int64, lanes], emit)


def repeater(dtype: str, count: int) -> Any:
    """`repeat(address)` gives `count` copies of the value there."""
    lanes = Lanes(dtype, count)

    def emit(builder: ir.IRBuilder, address: Any) -> Any:
        one = builder.load(_at(builder, address, ir.VectorType(lanes.vector.element, 1)), align=1)
        return _shuffle(builder, one, one, [0] * count)

    return intrinsic(lambda typing, address: _instructions(lanes, [types.int64], emit))


def converter(dtype: str, shift: int = 0) -> Any:
    """`convert(values)` gives the nearest values of that type, of integers divided by `2**shift` if that is set."""

    def convert(typing: Any, lanes: Lanes) -> tuple:
        result = Lanes(dtype, lanes.count)

        def emit(builder: ir.IRBuilder, values: Any) -> Any:
            if shift:
                halved = builder.add(values, _constant(lanes, 1 << shift - 1))
                values = builder.ashr(halved, _constant(lanes, shift))
            return _converted(builder, values, lanes, result)

        return _instructions(result, [lanes], emit)

    return intrinsic(convert)


@intrinsic
def multiply(typing: Any, first: Lanes, second: Lanes) -> tuple:
    floats = first.stored.kind == "f"
    return _instructions(first, [first, first], ir.IRBuilder.fmul if floats else ir.IRBuilder.mul)


@intrinsic
def add(typing: Any, first: Lanes, second: Lanes) -> tuple:
    floats = first.stored.kind == "f"
    return _instructions(first, [first, first], ir.IRBuilder.fadd if floats else ir.IRBuilder.add)


def transposer(dtype: str, count: int) -> Any:
    """`transpose(target, target_pitch, source, source_pitch)` turns a square of `count` by `count` values."""
    vector, half = Lanes(dtype, count).vector, count // 2
    low = [lane // 2 + lane % 2 * count for lane in range(count)]
    high = [lane + half for lane in low]

    def emit(builder: ir.IRBuilder, target: Any, target_pitch: Any, source: Any, source_pitch: Any) -> None:
        def row(address: Any, pitch: Any, number: int) -> Any:
            return _at(builder, builder.add(address, builder.mul(pitch, WORD(number))), vector)

        rows = [builder.load(row(source, source_pitch, number), align=1) for number in range(count)]
        for _ in range(count.bit_length() - 1):  # so many perfect shuffles of the rows
            rows = [_shuffle(builder, rows[k], rows[k + half], order) for k in range(half) for order in (low, high)]
        for number, values in enumerate(rows):
            builder.store(values, row(target, target_pitch, number), align=1)

    return intrinsic(lambda typing, a, b, c, d: _instructions(types.void, [types.int64] * 4, emit))


def _element(dtype: np.dtype) -> ir.Type:
    return FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)


def _at(builder: ir.IRBuilder, address: Any, kind: ir.Type, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, WORD(offset)), kind.as_pointer())


def _shuffle(builder: ir.IRBuilder, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(order)), order))


def _constant(lanes: Lanes, value: float) -> ir.Constant:
    return ir.Constant(lanes.vector, [value] * lanes.count)


def _converted(builder: ir.IRBuilder, values: Any, old: Lanes, new: Lanes) -> Any:
    signed, wider = old.stored.kind == "i", new.stored.itemsize > old.stored.itemsize
    if old.stored.kind != "f":
        if new.stored.kind == "f":
            return (builder.sitofp if signed else builder.uitofp)(values, new.vector)
        return (builder.trunc if not wider else builder.sext if signed else builder.zext)(values, new.vector)
    if new.stored.kind == "f":
        return (builder.fpext if wider else builder.fptrunc)(values, new.vector)

    def named(name: str, result: ir.Type, argument: Any) -> Any:
        return builder.call(
            builder.module.declare_intrinsic(name, (), ir.FunctionType(result, [old.vector])), [argument]
        )

    floats, integers = f"v{old.count}f{8 * old.stored.itemsize}", f"v{new.count}i{8 * new.stored.itemsize}"
    saturate = f"llvm.fpto{'s' if new.stored.kind == 'i' else 'u'}i.sat.{integers}.{floats}"
    return named(saturate, new.vector, named(f"llvm.rint.{floats}", old.vector, values))
