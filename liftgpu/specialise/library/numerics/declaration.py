"""Declaring a recipe to stand for a function of a library, and what such a recipe may call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, TRUE, integer
from liftgpu.ir.kernel import SizeLimit
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.errstate import DEPRECATED
from liftgpu.specialise.core.registry import declare_recipes, lowering
from liftgpu.specialise.core.scalars import Raises, Scalars
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays

_Recipe = TypeVar("_Recipe", bound=Callable[..., Any])


def stands_for(
    *functions: Any, overhead: float, approximate: bool = False
) -> Callable[[_Recipe], _Recipe]:
    """Have a recipe inlined for calls of these functions.

    It has their parameters, each with an annotation from `parameters`. `overhead` is the time of a
    call on small arrays, as a multiple of a ufunc's. Unless it is `approximate`, the recipe takes
    each of NumPy's steps, and so has the same bits and signals the same errors.
    """

    def register(recipe: _Recipe) -> _Recipe:
        name = f"`{functions[0].__name__}`"

        @lowering(*functions)
        def lower(
            ctx: Specialiser, /, *given: AbstractValue, **keywords: AbstractValue
        ) -> AbstractValue:
            if ctx.on_host:  # where arrays are large, and NumPy itself can be called
                raise Unsupported(f"{name} outside a kernel")
            if approximate:
                allow_other_steps(ctx, name)
            bound = _arguments(ctx, name, recipe, given, keywords)
            with library_call(ctx, overhead):
                return ctx.apply(recipe, *bound.args, **bound.kwargs)

        declare_recipes(sys.modules[recipe.__module__], "numpy")
        return recipe

    return register


@functools.cache
def _signature(recipe: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(recipe, eval_str=True)


def _arguments(
    ctx: Specialiser,
    name: str,
    recipe: Callable[..., Any],
    given: tuple[AbstractValue, ...],
    keywords: dict[str, AbstractValue],
) -> inspect.BoundArguments:
    """Convert a call's arguments. Defaults become literals, so that tests of them are folded."""
    signature = _signature(recipe)
    try:
        bound = signature.bind(*given, **keywords)
    except TypeError:
        raise Unsupported(f"{name} with these arguments") from None
    for key, parameter in signature.parameters.items():
        (convert,) = parameter.annotation.__metadata__
        argument = bound.arguments.get(key) or abstract.literal(parameter.default)
        bound.arguments[key] = convert(ctx, argument)
        if bound.arguments[key] is None:
            raise Unsupported(f"{name} with {_describe(ctx, argument)} as its `{key}`")
    return bound


def _describe(ctx: Specialiser, value: AbstractValue) -> str:
    if not arrays.is_array(value):
        return value.shape.describe()
    dtype = np.dtype(arrays.kind_of(ctx, value))
    return f"a {len(arrays.extents(value))}-dimensional array of `{dtype}`"


def allow_other_steps(ctx: Specialiser, name: str) -> None:
    """Decline a function whose lowering has other last bits or other errors, if those matter."""
    Scalars(ctx.builder, ctx.context.exact).inexact(name)
    require_untrapped(ctx, name)


def require_untrapped(ctx: Specialiser, name: str) -> None:
    if ctx.builder.trapped - {DEPRECATED}:
        raise Unsupported(f"{name} while NumPy's floating-point errors are to raise")


@contextlib.contextmanager
def library_call(ctx: Specialiser, overhead: float) -> Iterator[None]:
    """Tell the overhead model that what is emitted meanwhile stands for one call."""
    outer = ctx.builder.position
    ctx.builder.position = replace(outer, overhead=outer.overhead or overhead)
    try:
        yield
    finally:
        ctx.builder.position = outer


# For recipes to call


def require(condition: Any) -> None:
    """Fault unless it holds.

    A `raise` would put the rest of the recipe in a branch, from which its arrays have to be copied.
    """
    if not condition:
        raise ValueError


@lowering(require)
def _require(ctx: Specialiser, condition: AbstractValue) -> AbstractValue:
    holds = ctx.truth(condition)
    if holds == FALSE:
        raise Raises
    ctx.builder.check(holds)
    return NONE


def fault_if(condition: Any) -> None:
    require(not condition)


@lowering(fault_if)
def _fault_if(ctx: Specialiser, condition: AbstractValue) -> AbstractValue:
    return _require(ctx, ctx.operate("not", condition))


def are_errors_trapped() -> bool:
    raise NotImplementedError


@lowering(are_errors_trapped)
def _are_errors_trapped(ctx: Specialiser) -> AbstractValue:
    return abstract.literal(bool(ctx.builder.trapped))


def decline(use: str) -> None:
    """Leave the loop to CPython for this use. It serves on a path that constants decide."""
    raise NotImplementedError


@lowering(decline)
def _decline(ctx: Specialiser, use: AbstractValue) -> AbstractValue:
    raise Unsupported(static(use))


def limit_order(function: str, order: int, most: int) -> None:
    """Leave larger matrices to the function itself, as `passes/size_limits.py` sees to."""
    raise NotImplementedError


@lowering(limit_order)
def _limit_order(
    ctx: Specialiser, function: AbstractValue, order: AbstractValue, most: AbstractValue
) -> AbstractValue:
    limit = SizeLimit(static(function), static(most))
    if ctx.is_program:  # which is typed before its sizes are known, and could not turn to NumPy
        raise Unsupported(f"`{limit.function}` in a loop among array statements")
    is_small = ctx.builder.apply("le", ctx.objects.index(order), integer(limit.most))
    if is_small != TRUE:
        ctx.builder.emit("check", [is_small], attribute=limit)
    return NONE


def if_read(recipe: Callable[[Any], Any], matrix: Any) -> Any:
    """Return `recipe(matrix)`, which has a double for each row, but spare it if nobody reads it."""
    raise NotImplementedError


@lowering(if_read)
def _if_read(ctx: Specialiser, recipe: AbstractValue, matrix: AbstractValue) -> AbstractValue:
    if ctx.is_eager:
        return ctx.call(recipe, matrix)
    site = ctx.alloc_site()
    rows = arrays.extents(matrix)[:1]
    return arrays.unmade(ctx, np.float64, rows, [], lambda *_: ctx.realise(site))
