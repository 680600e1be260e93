"""The methods of `str` and `bytes` that search, classify, or return a part of the string."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, literal, whole_number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays.views import ONE, ZERO
from liftgpu.specialise.library.text import characters, recipes, strings
from liftgpu.specialise.library.text.operations import needle, operand

_Recipe = Callable[..., Any]

_CLASSES = "isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace"
_ASCII_SUPERSETS = "ascii", "utf-8", "utf8", "latin-1", "latin1"
_UTF_8 = literal("utf-8")


def method(name: str) -> Callable[[Callable[..., AbstractValue]], Callable[..., AbstractValue]]:
    """Register a lowering for the method of `str`, and for that of `bytes`, where they have one."""
    return lowering(*(vars(kind)[name] for kind in (str, bytes) if name in vars(kind)))


def _bounds(ctx: Specialiser, *ends: AbstractValue) -> list[AbstractValue]:
    return [x if x == NONE else whole_number(ctx.objects.index(x, "a slice by")) for x in ends]


def _search(
    recipe: _Recipe,
    ctx: Specialiser,
    string: AbstractValue,
    sub: AbstractValue,
    start: AbstractValue = NONE,
    end: AbstractValue = NONE,
    /,
) -> AbstractValue:
    return ctx.apply(recipe, string, needle(ctx, string, sub), *_bounds(ctx, start, end))


def _has_affix(
    recipe: _Recipe,
    ctx: Specialiser,
    string: AbstractValue,
    affixes: AbstractValue,
    start: AbstractValue = NONE,
    end: AbstractValue = NONE,
    /,
) -> AbstractValue:
    ends = _bounds(ctx, start, end)
    several = abstract.parts(affixes) if abstract.is_tuple(affixes.shape) else [affixes]
    tests = (ctx.truth(ctx.apply(recipe, string, operand(string, x), *ends)) for x in several)
    return abstract.number(bool, functools.reduce(partial(ctx.builder.apply, "or"), tests, FALSE))


def _strip(
    recipe: _Recipe, ctx: Specialiser, string: AbstractValue, chars: AbstractValue = NONE, /
) -> AbstractValue:
    return ctx.apply(recipe, string, chars if chars == NONE else operand(string, chars))


def _remove(
    recipe: _Recipe, ctx: Specialiser, string: AbstractValue, affix: AbstractValue, /
) -> AbstractValue:
    return ctx.apply(recipe, string, operand(string, affix))


def _partition(
    recipe: _Recipe, ctx: Specialiser, string: AbstractValue, separator: AbstractValue, /
) -> AbstractValue:
    for x in (string, operand(string, separator)):  # either may be among the results, as it is
        if x.shape.python_class() not in (str, bytes):
            raise Unsupported(f"`{recipe.__name__}` with one of NumPy's strings")
    return ctx.apply(recipe, string, separator)


def _follow_recipes(lower: Callable[..., AbstractValue], *names: str) -> None:
    for name in names:
        method(name)(partial(lower, getattr(recipes, name)))


_follow_recipes(_search, "find", "rfind", "index", "rindex", "count")
_follow_recipes(_has_affix, "startswith", "endswith")
_follow_recipes(_strip, "strip", "lstrip", "rstrip")
_follow_recipes(_remove, "removeprefix", "removesuffix")
_follow_recipes(_partition, "partition", "rpartition")


# Classes and cases


def _classify(test: str, ctx: Specialiser, string: AbstractValue, /) -> AbstractValue:
    if strings.reader(ctx, string).length == ONE:
        return ctx.apply(recipes.passes, string, whole_number(ZERO), literal(test))
    if test in _CLASSES:
        return ctx.apply(recipes.is_of_class, string, literal(test))
    if test == "isprintable":
        return ctx.apply(recipes.all_pass, string, literal(test))
    return ctx.apply(recipes.is_of_case, string, literal(test), literal(f"suits {test}"))


for _name in (*_CLASSES, "isprintable", "islower", "isupper"):
    method(_name)(partial(_classify, _name))


def _is_surely_ascii(ctx: Specialiser, string: AbstractValue) -> bool:
    return strings.kind_of(string.shape) is str and strings.code_type(ctx, string) is Type.U8


@method("isascii")
def _isascii(ctx: Specialiser, string: AbstractValue, /) -> AbstractValue:
    return literal(True) if _is_surely_ascii(ctx, string) else ctx.apply(recipes.is_ascii, string)


def _change_case(case: str, ctx: Specialiser, string: AbstractValue, /) -> AbstractValue:
    """A character that becomes several, or whose form depends on its neighbours, is a fault."""
    if (known := strings.literal(string)) is not None:
        return literal(getattr(known, case)())
    kind = strings.kind_of(string.shape)
    assert kind
    if kind is str and not _is_surely_ascii(ctx, string):
        ctx.builder.check(ctx.truth(_all_pass(ctx, string, f"has a simple {case}")))
    if isinstance(string.shape, strings.Character):
        return strings.character(characters.in_case(ctx, case, str, string.leaves[0]))
    whole = strings.span(ctx, string)
    return whole._replace(kind=kind, cases=(*whole.cases, case)).value


def _all_pass(ctx: Specialiser, string: AbstractValue, test: str) -> AbstractValue:
    if strings.reader(ctx, string).length == ONE:
        return ctx.apply(recipes.passes, string, whole_number(ZERO), literal(test))
    return ctx.apply(recipes.all_pass, string, literal(test))


for _name in characters.CASES:
    method(_name)(partial(_change_case, _name))


# Between `str` and `bytes`


def _recode(
    kind: type, ctx: Specialiser, string: AbstractValue, /, encoding: AbstractValue = _UTF_8
) -> AbstractValue:
    """Anything but ASCII is a fault."""
    if str(static(encoding)).lower() not in _ASCII_SUPERSETS:
        raise Unsupported(f"the encoding `{static(encoding)}`")
    ctx.builder.check(ctx.truth(_isascii(ctx, string)))
    whole = strings.span(ctx, string)
    if whole.cases:
        raise Unsupported("a change of case before `encode` or `decode`")
    return whole._replace(kind=kind).value


method("encode")(partial(_recode, bytes))
method("decode")(partial(_recode, str))
