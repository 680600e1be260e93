"""Calls during specialisation. A helper is inlined, and so is a recipe from the library."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, MethodDescriptorType
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.operators import OPERATORS
from liftgpu.packing import classes
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    AbstractValue,
    Closure,
    Helper,
    Number,
    Static,
)
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.library import RECIPES, Recipe
from liftgpu.specialise.core.numpy_errors import check_recipe
from liftgpu.specialise.core.objects import as_number
from liftgpu.specialise.core.registry import LOWERINGS
from liftgpu.specialise.core.scalars import Raises, Scalars, result_kinds
from liftgpu.specialise.core.signature import read_default
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library import attributes, sequences
from liftgpu.specialise.library.ndarrays import arrays, elementwise, ufuncs
from liftgpu.specialise.library.text import strings

NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
NOT_PLAIN |= inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_INLINED = NOT_PLAIN & ~inspect.CO_VARARGS & ~inspect.CO_GENERATOR

_OPERATORS = {id(function): name for name, function in OPERATORS.items()}
_ELEMENTWISE = frozenset(map(id, (np.clip, np.round)))

Keywords = Mapping[str, AbstractValue]
# Specialises a function's body, given the values of its parameters.
Inliner = Callable[[AbstractValue, Sequence[AbstractValue]], AbstractValue]


def call(
    ctx: Specialiser,
    inline: Inliner,
    callee: AbstractValue,
    given: Sequence[AbstractValue],
    keywords: Keywords,
) -> AbstractValue:
    """The callee is no choice."""
    match callee.shape:
        case Helper(code=code) | Closure(code=code):
            if code.co_flags & _NOT_INLINED:
                raise Unsupported(f"`{code.co_name}`, a coroutine or a function with `**`")
            values = _bind(ctx, callee, code, given, keywords)
            if code.co_flags & inspect.CO_GENERATOR:
                return abstract.compound(abstract.Generator, [callee, *values], ctx.alloc_site())
            return inline(callee, values)
        case abstract.Method():
            inner, receiver = abstract.parts(callee)
            return ctx.call(inner, receiver, *given, **keywords)
        case abstract.Partial():
            inner, *rest = abstract.parts(callee)
            if all(isinstance(x.shape, abstract.Tuple) for x in rest):
                first, names, values = map(abstract.parts, rest)
                named = {**dict(zip(map(static, names), values, strict=True)), **keywords}
                return ctx.call(inner, *first, *given, **named)
        case Static(function) if id(function) in LOWERINGS or is_known(function):

            def settled(values: list[AbstractValue]) -> list[AbstractValue]:
                named = dict(zip(keywords, values[len(given) :], strict=True))
                return [_library(ctx, function, values[: len(given)], named)]

            return ctx.split([*given, *keywords.values()], settled)[0]
        case Static(type() as kind):
            return attributes.construct(ctx, kind, given, dict(keywords))
    return protocol.call.require("a call to", ctx, callee, given, keywords)


def is_from_library(callee: AbstractValue) -> bool:
    """Whether its arguments decide if a call can be compiled, as with a library's function."""
    for shape in abstract.options(callee.shape):
        while isinstance(shape, abstract.Method | abstract.Partial):
            shape = shape.items[0]
        if isinstance(shape, Static):
            function = shape.value
            is_own = isinstance(function, type) and classes.is_written_in_python(function)
            if is_own or id(function) in LOWERINGS or is_known(function):
                return True
    return False


def _library(
    ctx: Specialiser, function: Any, given: list[AbstractValue], keywords: Keywords
) -> AbstractValue:
    name = Static(function).describe()
    if isinstance(function, MethodDescriptorType) and given:
        kind = np.ndarray if arrays.is_array(given[0]) else given[0].shape.python_class()
        if not (kind and issubclass(kind, function.__objclass__)):
            raise Raises
    if given and (result := protocol.receive.attempt(ctx, given[0], function, given[1:], keywords)):
        return result
    if handler := LOWERINGS.get(id(function)):
        try:
            _signature(handler).bind(ctx, *given, **keywords)
        except TypeError:
            raise Unsupported(f"{name} with these arguments") from None
        if result := handler(ctx, *given, **keywords):
            return result
    if ufuncs.has_output(function, given, keywords):
        return ufuncs.into(ctx, function, given, keywords)
    if all(map(_is_number_or_constant, given)):
        return _on_numbers(ctx, function, given, keywords)
    if id(function) in _OPERATORS and not keywords:
        return ctx.operate(_OPERATORS[id(function)], *given)
    if function is bool and len(given) == 1:
        return ctx.operate("truth", *given)
    if function is abs and len(given) == 1 and protocol.operate.has_rule(given[0].shape):
        return ctx.operate("abs", *given)
    if function in (abs, float) and (
        method := attributes.special(ctx, given[0], f"__{function.__name__}__")
    ):
        return ctx.call(method) if function is abs else ctx.objects.call(float, [ctx.call(method)])
    function = np.absolute if function is abs and arrays.is_array(given[0]) else function
    whole = any(sequences.has_positions(x.shape) for x in given)
    if whole and not keywords and (type(function) is np.ufunc or id(function) in _ELEMENTWISE):
        if isinstance(function, np.ufunc) and (function.nin, function.nout) != (len(given), 1):
            raise Unsupported(f"{name} with these arguments")
        return elementwise.apply(ctx, function, given, partial(ctx.apply, function))
    return _on_numbers(ctx, function, given, keywords)


_signature = functools.cache(inspect.signature)


def _is_number_or_constant(value: AbstractValue) -> bool:
    is_constant = isinstance(value.shape, Static) and not strings.kind_of(value.shape)
    return is_constant or abstract.is_number(value.shape)


def _on_numbers(
    ctx: Specialiser, function: Any, given: list[AbstractValue], keywords: Keywords
) -> AbstractValue:
    """Branch on the arguments' classes while a recipe may apply, and else use the rule."""
    options = [abstract.options(x.shape) for x in given]
    classes = [[o.kind for o in found if isinstance(o, Number)] for found in options]
    recipe = next((r for r in RECIPES.get(function, ()) if r.may_apply(classes)), None)
    if not recipe:
        if keywords:
            raise Unsupported(f"{Static(function).describe()} with keywords")
        return ctx.objects.call(function, given)
    if (k := next((k for k, found in enumerate(options) if len(found) > 1), None)) is not None:
        return ctx.paths.switch(
            abstract.cases(given[k]),
            lambda x: [_on_numbers(ctx, function, [*given[:k], x, *given[k + 1 :]], keywords)],
        )[0]
    return _follow(ctx, function, recipe, given, keywords)


def _follow(
    ctx: Specialiser, function: Any, recipe: Recipe, given: list[AbstractValue], keywords: Keywords
) -> AbstractValue:
    name, objects = Static(function).describe(), ctx.objects
    if recipe.approximate and ctx.context.exact:
        raise Unsupported(f'{name}, whose last bits `floats="exact"` cannot promise')
    kinds = result_kinds(function, *(as_number(x, f"{name} of").kind for x in given))
    if recipe.promoted and kinds[0] not in recipe.kinds:
        return objects.call(function, given)
    if not set(keywords) <= set(recipe.keywords):
        raise Unsupported(f"{name} with keywords")
    promoted = [objects.cast(x, kinds[0]) for x in given[: recipe.promoted]]
    result = ctx.apply(recipe.function, *promoted, *given[len(promoted) :], **keywords)
    if len(kinds) == 1:
        result = objects.cast(result, kinds[0])
    else:
        result = abstract.pack(list(map(objects.cast, abstract.parts(result), kinds)))
    if issubclass(kinds[0], np.inexact):
        check_recipe(Scalars(ctx.builder), result.leaves, (x for y in given for x in y.leaves))
    return result


def _bind(
    ctx: Specialiser,
    callee: AbstractValue,
    code: CodeType,
    given: Sequence[AbstractValue],
    keywords: Keywords,
) -> list[AbstractValue]:
    """The value of each parameter."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given, extra = given[: code.co_argcount], given[code.co_argcount :]
    starred = [abstract.pack(extra)] if code.co_flags & inspect.CO_VARARGS else []
    by_name = set(names[max(len(given), code.co_posonlyargcount) :])
    if (extra and not starred) or not by_name.issuperset(keywords):
        raise Raises

    def default(k: int, name: str) -> AbstractValue:
        if isinstance(callee.shape, Helper):
            return abstract.bound(ctx.inputs.get(read_default, callee.shape.source, k, name))
        defaults = abstract.parts(abstract.parts(callee)[1])
        if not -len(defaults) <= k - code.co_argcount < 0:
            raise Raises
        return defaults[k - code.co_argcount]

    values = {**dict(zip(names, given, strict=False)), **keywords}
    return [values.get(name) or default(k, name) for k, name in enumerate(names)] + starred
