"""Terms of reductions and last values, as operands of a kernel's `accumulate` and `record`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from liftgpu.errors import Recurrence, Unsupported
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import FALSE, Const, Value, integer
from liftgpu.ir.kernel import DEFERRED, REFERENCE, UNCHANGED, Fold, Last
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS, Type
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.arithmetic import operate
from liftgpu.specialise.core.headroom import check_start
from liftgpu.specialise.core.objects import as_number
from liftgpu.specialise.core.paths import Paths
from liftgpu.specialise.core.scalars import Num, Scalars, result_kind
from liftgpu.specialise.core.shapes import (
    HUGE,
    NOTHING,
    Number,
    Object,
    Shape,
    Static,
    Tuple,
    describe,
)
from liftgpu.specialise.core.walk import Walk
from liftgpu.specialise.library.emission import reference

_MUTABLE = (shapes.View, shapes.Lazy, shapes.Packed, shapes.Tuple)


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
    if any(
        shapes.class_of(x.shape) is list or isinstance(x.shape, _MUTABLE) for x in (total, term)
    ):
        raise Recurrence(variable)  # `+=` may change it in place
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
        check_start(scalars, operator, kind, start, value)
        if operator == "sub":
            value = operate(scalars, "neg", Num(kind, value)).value
        for k, part in enumerate(scalars.parts(value)[: 1 + value.type.is_complex]):
            wide = builder.convert(part, Type.F64 if part.type.is_float else Type.I64)
            fold = Fold(variable, "add" if operator == "sub" else operator, kind, bool(k))
            builder.emit("accumulate", [wide], attribute=fold)
        return []

    paths.switch(shapes.cases(term), combine)


def record(
    m: Walk, variable: str, value: Object, standing: Standing, start: Shape = NOTHING
) -> None:
    """What is no number, nor a tuple of them, is referred to or left for CPython to make.

    A variable that has a `start` stays carried, and can hold nothing else but that.
    """
    builder, cases = m.builder, shapes.cases(value)
    tuples = [x.shape for _, x in cases if isinstance(x.shape, Tuple) and x.shape.kind is tuple]
    plain = bool(tuples) and all(map(shapes.is_number, tuples[0].items))
    idle = [x.shape == NOTHING or (x.shape == start and not x.leaves) for _, x in cases]
    length = len(tuples[0].items) if plain and len(cases) == sum(idle) + 1 else 0
    for k in range(length or 1):
        words = []
        for (flag, case), is_idle in zip(cases, idle, strict=True):
            if is_idle:
                words.append((flag, _words(-1 if case.shape == NOTHING else UNCHANGED)))
                continue
            case = shapes.parts(case)[k] if length else case
            if shapes.is_number(case.shape):
                numbers = [(on, _number(builder, x)) for on, x in shapes.cases(case)]
                words.append((flag, shapes.choose(builder, numbers)))
            else:
                words.append(
                    (flag, _object(m, variable, case, start != NOTHING, bool(standing.scale)))
                )
        operands = (standing.rank, standing.early, *shapes.choose(builder, words).leaves)
        last = Last(variable, (k, length) if length else None, standing.scale)
        builder.emit("record", operands, attribute=last)


def _object(m: Walk, variable: str, value: Object, is_carried: bool, is_contested: bool) -> Object:
    if not is_carried and (found := reference(m, value)):
        m.facts.need("refers")
        return _words(REFERENCE + found[0], found[1])
    if is_contested:
        raise Recurrence(variable)
    if is_carried:
        raise Unsupported(f"{describe(value.shape)}, kept in `{variable}` for later")
    m.facts.need("rounds", "defers")
    return _words(DEFERRED, m.round)


def _number(builder: Builder, value: Object) -> Object:
    assert isinstance(value.shape, Number)
    bits, imaginary = Scalars(builder).parts(value.leaves[0])
    if bits.type.is_float:
        bits = builder.apply("bits", builder.convert(bits, Type.F64), type=Type.I64)
    option = KINDS.index(value.shape.kind)
    return _words(option, builder.convert(bits, Type.I64), builder.convert(imaginary, Type.F64))


def _words(option: int, bits: Value | None = None, imaginary: Value | None = None) -> Object:
    words = (integer(option), bits or integer(0), imaginary or Const(0.0, Type.F64))
    return shapes.pack(list(map(shapes.number, (int, int, float), words)))
