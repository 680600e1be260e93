"""Python's operators and tests, for operands of every shape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, Const, Value
from liftgpu.packing import classes
from liftgpu.packing.columns import ATOMS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Number,
    Packed,
    Static,
    Tuple,
)
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import (
    attributes,
    lists,
    packed,
    sequence_functions,
    sequence_recipes,
)
from liftgpu.specialise.library.ndarrays import arrays, elementwise
from liftgpu.specialise.library.sequences import is_sequence

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SPELLINGS = {"div": "truediv", "shl": "lshift", "shr": "rshift"}
_NOT_IMPLEMENTED = Static(NotImplemented)


def _bool(value: Value) -> AbstractValue:
    return abstract.number(bool, value)


def operate(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], in_place: bool = False
) -> AbstractValue:
    if all(abstract.is_number(x.shape) for x in operands):
        if name == "matmul":
            raise Raises
        return ctx.objects.operator(name, *operands)
    for operand in operands:
        if found := protocol.operate.attempt(ctx, operand, name, operands, in_place):
            return found
    if found := _overloaded(ctx, name, operands, in_place):
        return found
    if in_place and name == "add" and operands[0].shape.python_class() is list:
        if not arrays.is_array(operands[1]):  # which would have its say first
            sequence_functions.extend(ctx, *operands)
            return operands[0]
    elif any(map(arrays.is_array, operands)):
        return elementwise.operate(ctx, name, operands, in_place)
    elif any(is_sequence(x.shape) for x in operands) and len(operands) == 2:
        return _on_sequences(ctx, name, operands[0], operands[1], in_place)
    if name in ("eq", "ne") and (equal := _equal(ctx, *operands)):
        return _bool(equal if name == "eq" else ctx.builder.apply("not", equal))
    return ctx.objects.operator(name, *operands)


def _overloaded(
    ctx: Specialiser, name: str, operands: Sequence[AbstractValue], in_place: bool
) -> AbstractValue | None:
    """Apply an operator that a class written in Python overloads."""
    a, *others = operands
    spelt = _SPELLINGS.get(name, name)
    ways = [(a, f"__i{spelt}__", others)] * in_place + [(a, f"__{spelt}__", others)]
    for b in others:
        kinds = a.shape.python_class(), b.shape.python_class()
        reflected = f"__{_MIRRORED[name]}__" if name in _MIRRORED else f"__r{spelt}__"
        if attributes.special(ctx, b, reflected):
            numpy = arrays.is_array(a) or any(_is_numpy(x) for x in abstract.options(a.shape))
            derived = (
                kinds[0] and kinds[1] and kinds[0] != kinds[1] and issubclass(kinds[1], kinds[0])
            )
            if numpy or derived:  # for which other rules apply
                raise Unsupported(f"`{reflected}` of {b.shape.describe()} here")
            ways.append((b, reflected, [a]))
    for owner, method, arguments in ways:
        if function := attributes.special(ctx, owner, method):
            result = ctx.call(function, *arguments)
            if result.shape != _NOT_IMPLEMENTED:
                if _NOT_IMPLEMENTED in abstract.options(result.shape):
                    raise Unsupported(f"`{method}`, which is implemented on some paths only")
                return result
    if name == "ne" and any(attributes.special(ctx, x, "__eq__") for x in operands):
        return ctx.operate("not", operate(ctx, "eq", operands))
    return None


def _is_numpy(shape: abstract.AbstractType) -> bool:
    return isinstance(shape, Number) and issubclass(shape.kind, np.generic)


def _equal(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value | None:
    """Compare values that are not numbers, arrays or sequences."""
    for x, y in ((a, b), (b, a)):
        if abstract.is_number(x.shape) and y == NONE:
            return FALSE
    kinds = [x.shape.python_class() for x in (a, b)]
    if all(
        kind and classes.member(kind, "__eq__") is classes.member(object, "__eq__")
        for kind in kinds
    ):
        return identical(ctx, a, b)
    return None


def _on_sequences(
    ctx: Specialiser, name: str, a: AbstractValue, b: AbstractValue, in_place: bool
) -> AbstractValue:
    kinds = [
        list if x.shape.python_class() is list else tuple for x in (a, b) if is_sequence(x.shape)
    ]
    alike = len(kinds) == 2 and kinds[0] is kinds[1]
    if name == "add" and alike:
        return lists.joined(ctx, [a, b], kinds[0])
    if name == "mul" and len(kinds) == 1 and not (in_place and kinds[0] is list):
        sequence, times = (a, b) if is_sequence(a.shape) else (b, a)
        if times is b or abstract.options(a.shape) == (Number(int),):
            return lists.repeated(ctx, sequence, times)
    if name in _MIRRORED and alike and isinstance(a.shape, Tuple) and isinstance(b.shape, Tuple):
        first, second = abstract.parts(a), abstract.parts(b)
        result = ctx.truth(
            ctx.objects.operator(name, *(abstract.literal(len(x)) for x in (first, second)))
        )
        for x, y in reversed(list(zip(first, second, strict=False))):
            same = _matches(ctx, x, y)
            decided = (
                (FALSE if name == "eq" else TRUE)
                if name in ("eq", "ne")
                else ctx.truth(ctx.operate(name, x, y))
            )
            result = ctx.builder.apply("select", same, result, decided)
        return _bool(result)
    if name in ("eq", "ne") and alike:
        equal = ctx.apply(sequence_recipes.are_equal, a, b)
        return equal if name == "eq" else ctx.operate("not", equal)
    if name in ("eq", "ne") and NONE in (a, b):
        return abstract.literal(name == "ne")
    raise Unsupported(f"arithmetic on {(a if is_sequence(a.shape) else b).shape.describe()}")


def _matches(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value:
    """Compare as containers do. Identity decides for a NaN, and a kernel cannot see that."""
    if all(any(map(protocol.equals_itself.has_rule, abstract.options(x.shape))) for x in (a, b)):
        ctx.builder.check(ctx.builder.apply("or", _is_reflexive(ctx, a), _is_reflexive(ctx, b)))
    equal = ctx.truth(ctx.operate("eq", a, b))
    if all(isinstance(x.shape, Packed) and x.shape.kind not in ATOMS for x in (a, b)):
        return ctx.builder.apply("or", identical(ctx, a, b), equal)
    return equal


def _is_reflexive(ctx: Specialiser, value: AbstractValue) -> Value:
    (found,) = ctx.split(
        [value], lambda x: [_bool(protocol.equals_itself.attempt(ctx, *x) or TRUE)]
    )
    return found.leaves[0]


@protocol.equals_itself.register(Number, abstract.Choice, when=abstract.is_number)
def _is_no_nan(ctx: Specialiser, number: AbstractValue) -> Value:
    return ctx.truth(ctx.operate("eq", number, number))


def identical(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> Value:
    if found := protocol.identical.attempt(ctx, a, b) or protocol.identical.attempt(ctx, b, a):
        return found
    if isinstance(a.shape, Packed) and isinstance(b.shape, Packed):
        return ctx.builder.apply("eq", packed.identity(ctx, a), packed.identity(ctx, b))
    unique = [
        x
        for x in (a.shape, b.shape)
        if isinstance(x, Static) and type(x.value) not in (str, bytes, int)
    ]
    if len(unique) == 2 or NONE in (a, b):
        return TRUE if a.shape == b.shape else FALSE
    if unique and len({None, a.shape.python_class(), b.shape.python_class()}) == 3:
        return FALSE
    for x, y in ((a, b), (b, a)):
        if x.shape == Number(bool) and isinstance(x.leaves[0], Const):
            flags = (
                ctx.builder.apply("and", on, ctx.truth(ctx.operate("eq", x, z)))
                for on, z in abstract.cases(y)
                if z.shape == Number(bool)
            )
            return functools.reduce(partial(ctx.builder.apply, "or"), flags, FALSE)
    raise Unsupported(f"`is` with {a.shape.describe()} and {b.shape.describe()}")


def truth(ctx: Specialiser, value: AbstractValue) -> Value:
    return protocol.truth.attempt(ctx, value) or ctx.objects.truth(value)


@protocol.truth.register(abstract.Helper, abstract.Closure, abstract.Method)
def _always_true(ctx: Specialiser, function: AbstractValue) -> Value:
    return TRUE


def _is_sized(shape: abstract.AbstractType) -> bool:
    return is_sequence(shape) or isinstance(shape, abstract.Bytes | abstract.Range)


@protocol.truth.register(abstract.AbstractType, when=_is_sized)
def _is_not_empty(ctx: Specialiser, value: AbstractValue) -> Value:
    return ctx.objects.truth(ctx.apply(len, value))


@protocol.contains.register(abstract.AbstractType, when=is_sequence)
@protocol.contains.register(abstract.Range, abstract.Generator)
def _search(ctx: Specialiser, items: AbstractValue, item: AbstractValue) -> Value:
    if isinstance(items.shape, Tuple):
        found = (_matches(ctx, item, other) for other in abstract.parts(items))
        return functools.reduce(partial(ctx.builder.apply, "or"), found, FALSE)
    return ctx.truth(ctx.apply(sequence_recipes.contains, items, item))
