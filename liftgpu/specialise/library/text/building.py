"""Strings that an iteration makes: `+`, `*`, `join`, `replace` and the like.

Each is built in a local array of its own, which the next turn of an inner loop uses again. One that
has to outlive its branch or its turn, or goes into a list, is kept in the iteration's *arena*
instead. That is one local array which is only appended to, so `s += c` can extend `s` in place.

If a string passes from one iteration to the next, the arena is an argument and serves the whole
run. When it is full the kernel faults, and the next run starts with an empty one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Const, Value, integer
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Number, literal, whole_number
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.loops import each, either
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO
from liftgpu.specialise.library.text import building_recipes as recipes
from liftgpu.specialise.library.text import strings
from liftgpu.specialise.library.text.methods import method
from liftgpu.specialise.library.text.operations import operand
from liftgpu.specialise.library.text.strings import Span

_ARENA = "arena"  # an assumption, and the key under which a path's state has all that is in it
_CARRIED, _WIDE = "carried strings", "wide strings"  # assumptions
_GIVEN_ROOM = 1 << 20  # code points in the arena of a whole run
_MOST_UNROLLED = 4  # stores
_ALL = literal(-1)

declare_recipes(recipes)


def _code_class(ctx: Specialiser) -> type:
    """Strings are made of bytes, unless a walk has found one that may be more than ASCII."""
    return np.uint32 if _WIDE in ctx.assumptions else np.uint8


def _read_arena(_: object, code_class: type) -> NDArray[Any]:
    return np.zeros(_GIVEN_ROOM, code_class)


def begin_run(ctx: Specialiser) -> None:
    if _CARRIED in ctx.assumptions:
        arena = strings.input_array(ctx, _read_arena, FRAME, _code_class(ctx), "strings")
        ctx.paths.state[_ARENA] = strings.stored(ctx, arena, ZERO, ZERO)


def begin_iteration(ctx: Specialiser) -> None:
    if _ARENA in ctx.assumptions and _CARRIED not in ctx.assumptions:
        # It is the same array in every walk, since the types of lists' items may name it.
        new = Array("strings", NUMBERS[_code_class(ctx)], (OPEN,), (0,), dense=True, local=True)
        arena = ctx.assumptions.shapes.setdefault(_ARENA, new)
        ctx.builder.emit("allocate", arena.shape, attribute=arena)
        ctx.born[arena] = 0  # so it is inside of no branch or loop
        ctx.paths.state[_ARENA] = strings.stored(ctx, arena, ZERO, ZERO)


def _need_another_arena(ctx: Specialiser, flag: str) -> None:
    if flag not in ctx.assumptions:
        ctx.assumptions.shapes.clear()
        ctx.assumptions.need(flag)


def carry(ctx: Specialiser, value: AbstractValue) -> None:
    """If it is a string that this iteration has made, start again so that the next can have it."""
    if isinstance(value.shape, strings.Text) and strings.span(ctx, value).array.local:
        ctx.make_lasting(value.shape)
        _need_another_arena(ctx, _CARRIED)


def _arena(ctx: Specialiser) -> Span:
    ctx.assumptions.need(_ARENA)
    return strings.span(ctx, ctx.paths.state[_ARENA])._replace(start=ZERO)


def _keep(ctx: Specialiser, string: AbstractValue) -> AbstractValue:
    """Append a copy of the string to the arena, and return that."""
    arena, kind = _arena(ctx), strings.kind_of(string.shape)
    assert kind
    end = _store(ctx, arena, arena.length, string)
    ctx.paths.state[_ARENA] = arena._replace(length=end).value
    return strings.stored(ctx, arena.array, arena.length, strings.reader(ctx, string).length, kind)


def blank(ctx: Specialiser, kind: type, room: Value = OPEN) -> Span:
    """Return an empty string at the start of a new local array."""
    strings.require_kernel(ctx)
    array = views.allocate(ctx, _code_class(ctx), [room]).array
    ctx.string_sites[array] = ctx.origin
    return Span(array, (), ZERO, ZERO, kind)


def finished(ctx: Specialiser, made: Span) -> AbstractValue:
    """Return the string that has been written to a `blank`."""
    return _keep(ctx, made.value) if ctx.is_eager else made.value


def _build(
    ctx: Specialiser, like: AbstractValue, recipe: Callable[..., int], *arguments: AbstractValue
) -> AbstractValue:
    kind = strings.kind_of(like.shape)
    assert kind
    out = blank(ctx, kind)
    length = ctx.objects.index(ctx.apply(recipe, out.value, *arguments))
    return finished(ctx, out._replace(length=length))


def copy(ctx: Specialiser, string: AbstractValue) -> AbstractValue:
    return _build(ctx, string, recipes.write, whole_number(ZERO), string)


def _store(ctx: Specialiser, out: Span, at: Value, string: AbstractValue) -> Value:
    """Store the string's code points from a position on, and return the position after them."""
    builder, (length, code) = ctx.builder, strings.reader(ctx, string)
    if strings.code_type(ctx, string).bits > out.array.type.bits:
        _need_another_arena(ctx, _WIDE)
    end = builder.apply("add", at, length)
    if not out.array.local:  # a local one gets its checks along with its length
        builder.check(builder.apply("le", end, out.array.shape[0]))

    def store(index: Value) -> None:
        place = builder.apply("add", at, index)
        builder.store(out.array, [place], builder.convert(code(index), out.array.type))

    if isinstance(length, Const) and length.value <= _MOST_UNROLLED:
        for index in range(length.value):
            store(integer(index))
    else:
        each(ctx, [length], store)
    return end


@lowering(recipes.write)
def _write(
    ctx: Specialiser, out: AbstractValue, at: AbstractValue, s: AbstractValue
) -> AbstractValue:
    return whole_number(_store(ctx, strings.span(ctx, out), ctx.objects.index(at), operand(out, s)))


@lowering(recipes.write_entry)
def _write_entry(
    ctx: Specialiser, out: AbstractValue, at: AbstractValue, entry: AbstractValue
) -> AbstractValue:
    if entry == NONE:
        return at
    is_code = {Number(int)}.issuperset(abstract.options(entry.shape))
    return _write(ctx, out, at, ctx.apply(chr, entry) if is_code else entry)


@lowering(recipes.put)
def _put(
    ctx: Specialiser, out: AbstractValue, at: AbstractValue, code: AbstractValue
) -> AbstractValue:
    array = strings.span(ctx, out).array
    stored = ctx.builder.convert(ctx.objects.index(code), array.type)
    ctx.builder.store(array, [ctx.objects.index(at)], stored)
    return NONE


# Operators


@protocol.operate.register(*strings.CLASSES)
def _operate(
    ctx: Specialiser, _: AbstractValue, name: str, operands: Sequence[AbstractValue], __: bool
) -> AbstractValue | None:
    kinds = [strings.kind_of(x.shape) for x in operands]
    if name == "add" and kinds[0] is kinds[1]:
        return _concatenated(ctx, *operands)
    if name == "mul":
        string, times = operands if kinds[0] else reversed(operands)
        is_plain = string.shape.python_class() in kinds  # NumPy's scalars have rules of their own
        if is_plain and {Number(int), Number(bool)}.issuperset(abstract.options(times.shape)):
            return _build(ctx, string, recipes.repeat, string, _int(ctx, times))
    return None


def _concatenated(ctx: Specialiser, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    if not ctx.is_eager:
        return _build(ctx, a, recipes.concatenate, a, b)
    arena, first, apply = _arena(ctx), strings.span(ctx, a), ctx.builder.apply
    if first.array is arena.array and first.step == ONE and not first.cases:
        is_last = apply("eq", apply("add", first.start, first.length), arena.length)
        in_place = first.part(ctx, ZERO, first.length).value  # of the built-in class
        kept = either(ctx, is_last, lambda: in_place, lambda: _keep(ctx, a))
    else:
        kept = _keep(ctx, a)
    length = apply("add", first.length, strings.reader(ctx, _keep(ctx, b)).length)
    return strings.span(ctx, kept)._replace(length=length).value


# Methods


def _int(ctx: Specialiser, number: AbstractValue) -> AbstractValue:
    return whole_number(ctx.objects.index(number, "a count that is"))


def _like(string: AbstractValue, letter: str) -> AbstractValue:
    return literal(letter if strings.kind_of(string.shape) is str else letter.encode())


@method("join")
def _join(ctx: Specialiser, separator: AbstractValue, items: AbstractValue, /) -> AbstractValue:
    return _build(ctx, separator, recipes.join, separator, items)


@method("replace")
def _replace(
    ctx: Specialiser,
    string: AbstractValue,
    old: AbstractValue,
    new: AbstractValue,
    count: AbstractValue = _ALL,
    /,
) -> AbstractValue:
    old, new = operand(string, old), operand(string, new)
    return _build(ctx, string, recipes.replace, string, old, new, _int(ctx, count))


@lowering(str.translate)
def _translate(ctx: Specialiser, string: AbstractValue, table: AbstractValue, /) -> AbstractValue:
    if table.shape.python_class() is not dict:
        raise Unsupported(f"`translate` with {table.shape.describe()}")
    return _build(ctx, string, recipes.translate, string, table)


@method("zfill")
def _zfill(ctx: Specialiser, string: AbstractValue, width: AbstractValue, /) -> AbstractValue:
    return _build(ctx, string, recipes.zfill, string, _int(ctx, width), _like(string, "0"))


def _justify(
    recipe: Callable[..., Any],
    ctx: Specialiser,
    string: AbstractValue,
    width: AbstractValue,
    filler: AbstractValue | None = None,
    /,
) -> AbstractValue:
    filler = operand(string, filler or _like(string, " "))
    return _build(ctx, string, recipe, string, _int(ctx, width), filler)


method("ljust")(partial(_justify, recipes.ljust))
method("rjust")(partial(_justify, recipes.rjust))
