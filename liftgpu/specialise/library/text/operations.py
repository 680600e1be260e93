"""The protocol's rules for strings: items, slices, loops, comparisons and `in`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import PYTHON_NUMBERS, Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Static
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO
from liftgpu.specialise.library.text import recipes, strings
from liftgpu.specialise.library.text.intrinsics import compare_codes
from liftgpu.specialise.library.text.strings import CLASSES

_LONGEST_LABEL = 64  # characters
_LAST_CODE = 0x10FFFF
_SWAPPED = {"gt": "lt", "ge": "le"}
_COMPARISONS = ("eq", "ne", "lt", "le", *_SWAPPED)
_PLAIN = frozenset({type(None), tuple, list, *PYTHON_NUMBERS, *CLASSES})


def _is_label(string: AbstractValue) -> bool:
    """Whether it is a constant or a short given string, which may rule out a branch.

    A kernel is specialised to a given one unless it needs the characters for something else.
    """
    if not isinstance(shape := string.shape, Static):
        return False
    return not shape.source or len(str(shape.value)) <= _LONGEST_LABEL


@protocol.positions.register(*CLASSES)
def _positions(ctx: Specialiser, string: AbstractValue) -> Indexable:
    if strings.kind_of(string.shape) is bytes:
        return strings.code_points(ctx, string)
    length, code = strings.reader(ctx, string)
    return Indexable(length, lambda index: strings.character(code(index)))


@protocol.length.register(*CLASSES)
def _length(ctx: Specialiser, string: AbstractValue) -> Value:
    return strings.reader(ctx, string).length


@protocol.truth.register(*CLASSES)
def _truth(ctx: Specialiser, string: AbstractValue) -> Value:
    if _is_label(string):
        return ctx.objects.truth(string)
    return ctx.builder.apply("lt", ZERO, _length(ctx, string))


@protocol.get_item.register(*CLASSES)
def _get_item(ctx: Specialiser, string: AbstractValue, subscript: AbstractValue) -> AbstractValue:
    if isinstance(subscript.shape, abstract.Slice):
        return strings.sliced(ctx, string, subscript)
    length, at = _positions(ctx, string)
    return at(ctx.objects.position(subscript, length))


def operand(string: AbstractValue, other: AbstractValue) -> AbstractValue:
    """Return the other value if it is a string of the same kind, and else decline the loop."""
    if strings.kind_of(other.shape) is not strings.kind_of(string.shape):
        if strings.kind_of(other.shape):
            raise Unsupported("a `str` together with `bytes`")
        raise Unsupported(f"{other.shape.describe()} with {string.shape.describe()}")
    return other


def needle(ctx: Specialiser, string: AbstractValue, wanted: AbstractValue) -> AbstractValue:
    """Return what to search for as a string. In `bytes` it may be given as a number."""
    if strings.kind_of(string.shape) is bytes and abstract.is_number(wanted.shape):
        byte = ctx.objects.index(wanted)
        Scalars(ctx.builder).within(byte, 0, Type.U8.high)
        return strings.single(ctx, ctx.builder.convert(byte, Type.U8), bytes).value
    return operand(string, wanted)


@protocol.contains.register(*CLASSES)
def _contains(ctx: Specialiser, string: AbstractValue, item: AbstractValue) -> Value:
    wanted = strings.code_points(ctx, item := needle(ctx, string, item))
    if wanted.extent == ONE:
        return ctx.truth(ctx.apply(recipes.is_among, wanted.at(ZERO), string))
    return ctx.truth(ctx.apply(recipes.contains, string, item))


def _equals_only_its_kind(value: AbstractValue) -> bool:
    """Whether it is unequal to any string of another kind, and finding that out has no effect."""
    classes = {option.python_class() for option in abstract.options(value.shape)}
    return classes <= _PLAIN and not (
        sys.flags.bytes_warning and strings.kind_of(value.shape) is bytes
    )


@protocol.operate.register(*CLASSES)
def _compare(
    ctx: Specialiser, _: AbstractValue, name: str, operands: Sequence[AbstractValue], __: bool
) -> AbstractValue | None:
    if name not in _COMPARISONS:
        return None
    a, b = operands
    if strings.kind_of(a.shape) is not strings.kind_of(b.shape):
        is_unequal = name in ("eq", "ne") and all(map(_equals_only_its_kind, operands))
        return abstract.literal(name == "ne") if is_unequal else None
    if (
        isinstance(a.shape, Static)
        and isinstance(b.shape, Static)
        and all(map(_is_label, operands))
    ):
        return abstract.literal(OPERATORS[name](a.shape.value, b.shape.value))
    if name in _SWAPPED:
        name, a, b = _SWAPPED[name], b, a
    return abstract.number(bool, _compared(ctx, name, a, b))


def _compared(ctx: Specialiser, name: str, a: AbstractValue, b: AbstractValue) -> Value:
    first, second = strings.reader(ctx, a), strings.reader(ctx, b)
    if first.length == second.length == ONE:
        return compare_codes(ctx, name, first.code(ZERO), second.code(ZERO))
    if name in ("lt", "le"):
        return ctx.builder.apply(name, ctx.objects.index(ctx.apply(recipes.order, a, b)), ZERO)
    if isinstance(first.length, Const):  # so that the comparison can be unrolled
        a, b = b, a
    equal = ctx.truth(ctx.apply(recipes.equal, a, b))
    return equal if name == "eq" else ctx.builder.apply("not", equal)


@lowering(ord)
def _ord(ctx: Specialiser, string: AbstractValue, /) -> AbstractValue:
    if not strings.kind_of(string.shape):
        raise Unsupported(f"`ord` of {string.shape.describe()}")
    length, at = strings.code_points(ctx, string)
    if isinstance(length, Const) and length != ONE:
        raise Raises
    ctx.builder.check(ctx.builder.apply("eq", length, ONE))
    return at(ZERO)


@lowering(chr)
def _chr(ctx: Specialiser, number: AbstractValue, /) -> AbstractValue:
    code = ctx.objects.index(number, "`chr` of")
    if isinstance(code, Const) and not 0 <= code.value <= _LAST_CODE:
        raise Raises
    Scalars(ctx.builder).within(code, 0, _LAST_CODE)
    return strings.character(ctx.builder.convert(code, Type.U32))
