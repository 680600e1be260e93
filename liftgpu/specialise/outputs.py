"""Terms of reductions and last values, as operands of a kernel's `accumulate` and `record`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from liftgpu.errors import Recurrence, Unsupported
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import FALSE, Const, Value, integer
from liftgpu.ir.kernel import DEFERRED, REFERENCE, UNCHANGED, LastPrivate, Reduction
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS, Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    HUGE,
    NOTHING,
    AbstractType,
    AbstractValue,
    Number,
    Static,
    Tuple,
)
from liftgpu.specialise.core.arithmetic import operate
from liftgpu.specialise.core.headroom import check_start
from liftgpu.specialise.core.objects import as_number
from liftgpu.specialise.core.scalars import Num, Scalars, result_kind
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.emission import reference
from liftgpu.specialise.library.text import accumulation, building, strings

_MUTABLE = (abstract.View, abstract.Lazy, abstract.Packed, abstract.Tuple)


class Standing(NamedTuple):
    """Where an offer stands among the others, as `LastPrivate` describes."""

    rank: Value = integer(0)
    early: Value = FALSE
    scale: Hashable = None


def accumulate(
    ctx: Specialiser,
    variable: str,
    operator: str,
    place: int,
    total: AbstractValue,
    term: AbstractValue,
) -> None:
    """Combine the term, in the class that combining it with the first value would give.

    `place` is the total's among the operands.
    """
    if strings.kind_of(total.shape):
        if operator != "add" or place:
            raise Recurrence(variable)
        _refer(ctx, variable, *accumulation.accumulate(ctx, variable, total, term))
        return
    builder, scalars = ctx.builder, Scalars(ctx.builder)
    if any(x.shape.python_class() is list or isinstance(x.shape, _MUTABLE) for x in (total, term)):
        raise Recurrence(variable)  # `+=` may change it in place
    large = total.shape == HUGE or (
        isinstance(total.shape, Static) and type(total.shape.value) is int
    )
    if large and not {Number(int), Number(bool)}.issuperset(abstract.options(term.shape)):
        raise Unsupported("arithmetic on an int beyond 64 bits")
    # Only the host takes the first value, so its size does not matter among Python's ints.
    start = Num(int, integer(0)) if large else as_number(total, "arithmetic on")

    def combine(case: AbstractValue) -> list[AbstractValue]:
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
            reduction = Reduction(variable, "add" if operator == "sub" else operator, kind, bool(k))
            builder.emit("accumulate", [wide], attribute=reduction)
        return []

    ctx.paths.switch(abstract.cases(term), combine)


def _refer(ctx: Specialiser, variable: str, source: int, place: Value) -> None:
    """Leave the object at a place of an input in the variable."""
    ctx.assumptions.need("refers")
    operands = integer(0), FALSE, *_words(REFERENCE + source, place).leaves
    ctx.builder.emit("record", operands, attribute=LastPrivate(variable))


def record(
    ctx: Specialiser,
    variable: str,
    value: AbstractValue,
    standing: Standing,
    start: AbstractType = NOTHING,
) -> None:
    """What is no number, nor a tuple of them, is referred to or left for CPython to make.

    A variable that has a `start` stays carried, and can hold nothing else but that.
    """
    if value.shape == NOTHING:
        return
    builder, cases = ctx.builder, abstract.cases(value)
    tuples = [x.shape for _, x in cases if isinstance(x.shape, Tuple) and x.shape.kind is tuple]
    plain = bool(tuples) and all(map(abstract.is_number, tuples[0].items))
    idle = [x.shape == NOTHING or (x.shape == start and not x.leaves) for _, x in cases]
    length = len(tuples[0].items) if plain and len(cases) == sum(idle) + 1 else 0
    kinds = tuple(x.shape.kind for _, x in cases if isinstance(x.shape, Number))
    for k in range(length or 1):
        words = []
        for (flag, case), is_idle in zip(cases, idle, strict=True):
            if is_idle:
                words.append((flag, _words(-1 if case.shape == NOTHING else UNCHANGED)))
                continue
            case = abstract.parts(case)[k] if length else case
            if abstract.is_number(case.shape):
                numbers = [(on, _number(builder, x)) for on, x in abstract.cases(case)]
                words.append((flag, abstract.choose(builder, numbers)))
            else:
                words.append(
                    (flag, _object(ctx, variable, case, start != NOTHING, bool(standing.scale)))
                )
        operands = (standing.rank, standing.early, *abstract.choose(builder, words).leaves)
        last = LastPrivate(variable, (k, length) if length else None, standing.scale, kinds)
        builder.emit("record", operands, attribute=last)


def _object(
    ctx: Specialiser, variable: str, value: AbstractValue, is_carried: bool, may_be_shared: bool
) -> AbstractValue:
    is_immutable = protocol.reference.has_rule(value.shape)
    if (is_immutable or not is_carried) and (found := reference(ctx, value)):
        ctx.assumptions.need("refers")
        return _words(REFERENCE + found[0], found[1])
    if may_be_shared:
        raise Recurrence(variable)
    if is_carried:
        building.carry(ctx, value)
        raise Unsupported(f"{value.shape.describe()}, kept in `{variable}` for later")
    ctx.assumptions.need("rounds", "defers")
    return _words(DEFERRED, ctx.round)


def _number(builder: Builder, value: AbstractValue) -> AbstractValue:
    assert isinstance(value.shape, Number)
    bits, imaginary = Scalars(builder).parts(value.leaves[0])
    if bits.type.is_float:
        bits = builder.apply("bits", builder.convert(bits, Type.F64), type=Type.I64)
    option = KINDS.index(value.shape.kind)
    return _words(option, builder.convert(bits, Type.I64), builder.convert(imaginary, Type.F64))


def _words(option: int, bits: Value | None = None, imaginary: Value | None = None) -> AbstractValue:
    words = (integer(option), bits or integer(0), imaginary or Const(0.0, Type.F64))
    return abstract.pack(list(map(abstract.number, (int, int, float), words)))
