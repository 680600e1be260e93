"""`split` and `splitlines`. Their list is made only if it is more than looped over or counted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftgpu.ir.core import Value
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, literal, whole_number
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.ndarrays.views import ZERO
from liftgpu.specialise.library.text import recipes, strings
from liftgpu.specialise.library.text.methods import method
from liftgpu.specialise.library.text.operations import operand

_ALL, _NO = literal(-1), literal(False)


@dataclass(frozen=True)
class Pieces(abstract.Window):
    """The list of what a recipe yields for the arguments that are its items.

    Like any other window, it becomes a real list on the next walk if that is needed.
    """

    recipe: Callable[..., Iterator[Any]]


def _pieces(
    ctx: Specialiser, recipe: Callable[..., Iterator[Any]], *arguments: AbstractValue
) -> AbstractValue:
    if ctx.is_eager:
        return ctx.apply(list, ctx.apply(recipe, *arguments))
    return abstract.compound(Pieces, arguments, ctx.alloc_site(), list, recipe)


@protocol.iterator.register(Pieces)
def _iterator(ctx: Specialiser, pieces: AbstractValue) -> AbstractValue:
    assert isinstance(pieces.shape, Pieces)
    return ctx.apply(pieces.shape.recipe, *abstract.parts(ctx.consult(pieces)))


@protocol.length.register(Pieces)
def _length(ctx: Specialiser, pieces: AbstractValue) -> Value:
    return ctx.objects.index(ctx.apply(recipes.number_of, _iterator(ctx, pieces)))


@protocol.positions.register(Pieces)
def _positions(ctx: Specialiser, pieces: AbstractValue) -> Indexable:
    assert isinstance(pieces.shape, Pieces)
    ctx.realise(pieces.shape.alloc_site)


def _check_separator(ctx: Specialiser, string: AbstractValue, sep: AbstractValue) -> None:
    if sep == NONE:
        return
    length = strings.reader(ctx, operand(string, sep)).length
    ctx.builder.check(ctx.builder.apply("lt", ZERO, length))
    if string.shape.python_class() is np.str_:
        # If CPython sees at once that the separator cannot occur, it returns the very object.
        ctx.builder.check(ctx.builder.apply("le", length, strings.reader(ctx, string).length))
        ctx.builder.check(ctx.truth(ctx.apply(str.isascii, sep)))


@method("split")
def _split(
    ctx: Specialiser,
    string: AbstractValue,
    /,
    sep: AbstractValue = NONE,
    maxsplit: AbstractValue = _ALL,
) -> AbstractValue:
    most = whole_number(ctx.objects.index(maxsplit, "a number of splits that is"))
    most = NONE if most == _ALL else most
    _check_separator(ctx, string, sep)
    if sep == NONE:
        return _pieces(ctx, recipes.words, string, most)
    return _pieces(ctx, recipes.fields, string, sep, most)


@method("rsplit")
def _rsplit(
    ctx: Specialiser,
    string: AbstractValue,
    /,
    sep: AbstractValue = NONE,
    maxsplit: AbstractValue = _ALL,
) -> AbstractValue:
    _check_separator(ctx, string, sep)
    return ctx.apply(recipes.rsplit, string, sep, maxsplit)


@method("splitlines")
def _splitlines(
    ctx: Specialiser, string: AbstractValue, /, keepends: AbstractValue = _NO
) -> AbstractValue:
    flag = ctx.builder.apply("ne", ctx.objects.index(keepends, "`splitlines` with"), ZERO)
    return _pieces(ctx, recipes.lines, string, abstract.number(bool, flag))
