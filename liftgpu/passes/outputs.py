"""Terms of reductions and last values, as operands of a kernel's `accumulate` and `record`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from liftgpu.errors import Recurrence, Unsupported
from liftgpu.ir.builder import Builder
from liftgpu.ir.kernel import UNCHANGED, Fold, Last
from liftgpu.ir.model import FALSE, Const, Value, integer
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS, Type
from liftgpu.passes import shapes
from liftgpu.passes.arithmetic import operate
from liftgpu.passes.objects import as_number
from liftgpu.passes.paths import Paths
from liftgpu.passes.scalars import Num, Scalars, result_kind
from liftgpu.passes.shapes import HUGE, NOTHING, Number, Object, Shape, Static, Tuple, describe


class Standing(NamedTuple):
    """Where an offer stands among the others, as `Last` describes."""

    rank: Value = integer(0)
    early: Value = FALSE
    scale: Hashable = None


def accumulate(
    paths: Paths, variable: str, operator: str, place: int, total: Object, term: Object
) -> None:
    """Combine the term, in the class that combining it with the first value would give.

    `place` is the total's among the operands.
    """
    builder, scalars = paths.builder, Scalars(paths.builder)
    large = total.shape == HUGE or (
        isinstance(total.shape, Static) and type(total.shape.value) is int
    )
    if large and not {Number(int), Number(bool)}.issuperset(shapes.options(term.shape)):
        raise Unsupported("arithmetic on an int beyond 64 bits")
    # Only the host takes the first value, so its size does not matter among Python's ints.
    start = Num(int, integer(0)) if large else as_number(total, "arithmetic on")

    def combine(case: Object) -> list[Object]:
        number = as_number(case, "arithmetic on")
        kind = result_kind(OPERATORS[operator], start.kind, number.kind)
        swapped = result_kind(OPERATORS[operator], number.kind, start.kind) if place else kind
        if swapped is not kind or (operator == "mul" and NUMBERS[kind].is_complex):
            raise Recurrence(variable)
        if start.kind is int and NUMBERS[kind].is_integer and kind is not int:
            scalars.operand(start, kind)
            scalars.within(start.value, -(1 << 62), 1 << 62)
        value = scalars.operand(number, kind)
        if operator == "sub":
            value = operate(scalars, "neg", Num(kind, value)).value
        for k, part in enumerate(scalars.parts(value)[: 1 + value.type.is_complex]):
            wide = builder.convert(part, Type.F64 if part.type.is_float else Type.I64)
            fold = Fold(variable, "add" if operator == "sub" else operator, kind, bool(k))
            builder.emit("accumulate", [wide], attribute=fold)
        return []

    paths.switch(shapes.cases(term), combine)


def record(
    builder: Builder, variable: str, value: Object, standing: Standing, start: Shape = NOTHING
) -> None:
    """A value that is not a number, or a tuple of them, can only be the one from the `start`."""
    cases = shapes.cases(value)
    tuples = [x.shape for _, x in cases if isinstance(x.shape, Tuple) and x.shape.items]
    length = len(tuples[0].items) if tuples else 0
    for k in range(length or 1):
        words = []
        for flag, case in cases:
            if case.shape == NOTHING or (case.shape == start and not case.leaves):
                words.append((flag, _words(-1 if case.shape == NOTHING else UNCHANGED)))
                continue
            if tuples and case.shape == tuples[0]:
                case = shapes.unpack(tuples[0].items, case.leaves)[k]
            elif tuples:
                raise Unsupported(f"{describe(value.shape)}, kept in `{variable}` for later")
            numbers = [(on, _number(builder, variable, x)) for on, x in shapes.cases(case)]
            words.append((flag, shapes.choose(builder, numbers)))
        operands = (standing.rank, standing.early, *shapes.choose(builder, words).leaves)
        last = Last(variable, (k, length) if length else None, standing.scale)
        builder.emit("record", operands, attribute=last)


def _number(builder: Builder, variable: str, value: Object) -> Object:
    if not isinstance(value.shape, Number):
        raise Unsupported(f"{describe(value.shape)}, kept in `{variable}` for later")
    bits, imaginary = Scalars(builder).parts(value.leaves[0])
    if bits.type.is_float:
        bits = builder.apply("bits", builder.convert(bits, Type.F64), type=Type.I64)
    option = KINDS.index(value.shape.kind)
    return _words(option, builder.convert(bits, Type.I64), builder.convert(imaginary, Type.F64))


def _words(option: int, bits: Value | None = None, imaginary: Value | None = None) -> Object:
    words = (integer(option), bits or integer(0), imaginary or Const(0.0, Type.F64))
    return shapes.pack(list(map(shapes.number, (int, int, float), words)))
