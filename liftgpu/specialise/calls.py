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
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.library import RECIPES, Recipe
from liftgpu.specialise.core.numpy_errors import check_recipe
from liftgpu.specialise.core.objects import as_number
from liftgpu.specialise.core.registry import IDIOMS
from liftgpu.specialise.core.scalars import Raises, Scalars, result_kinds
from liftgpu.specialise.core.shapes import Closure, Helper, Number, Object, Static, describe
from liftgpu.specialise.core.signature import read_default
from liftgpu.specialise.core.walk import Walk, static
from liftgpu.specialise.library import arrays, attributes, sequences

NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
NOT_PLAIN |= inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_INLINED = NOT_PLAIN & ~inspect.CO_VARARGS & ~inspect.CO_GENERATOR

_OPERATORS = {id(function): name for name, function in OPERATORS.items()}
_ELEMENTWISE = frozenset(map(id, (np.clip, np.round)))

Keywords = Mapping[str, Object]
# Specialises a function's body, given the values of its parameters.
Inliner = Callable[[Object, Sequence[Object]], Object]


def call(
    m: Walk, inline: Inliner, callee: Object, given: Sequence[Object], keywords: Keywords
) -> Object:
    """The callee is no choice."""
    match callee.shape:
        case Helper(code=code) | Closure(code=code):
            if code.co_flags & _NOT_INLINED:
                raise Unsupported(f"`{code.co_name}`, a coroutine or a function with `**`")
            values = _bind(m, callee, code, given, keywords)
            if code.co_flags & inspect.CO_GENERATOR:
                return shapes.compound(shapes.Generator, [callee, *values], m.birth())
            return inline(callee, values)
        case shapes.Method():
            inner, receiver = shapes.parts(callee)
            return m.call(inner, receiver, *given, **keywords)
        case shapes.Partial():
            inner, *rest = shapes.parts(callee)
            if all(isinstance(x.shape, shapes.Tuple) for x in rest):
                first, names, values = map(shapes.parts, rest)
                named = {**dict(zip(map(static, names), values, strict=True)), **keywords}
                return m.call(inner, *first, *given, **named)
        case Static(function) if id(function) in IDIOMS or is_known(function):

            def settled(values: list[Object]) -> list[Object]:
                named = dict(zip(keywords, values[len(given) :], strict=True))
                return [_library(m, function, values[: len(given)], named)]

            return m.split([*given, *keywords.values()], settled)[0]
        case Static(type() as kind):
            return attributes.construct(m, kind, given, dict(keywords))
    if method := attributes.special(m, callee, "__call__"):
        return m.call(method, *given, **keywords)
    raise Unsupported(f"a call to {describe(callee.shape)}")


def _library(m: Walk, function: Any, given: list[Object], keywords: Keywords) -> Object:
    name = describe(Static(function))
    if isinstance(function, MethodDescriptorType) and given:
        kind = np.ndarray if arrays.is_array(given[0]) else shapes.class_of(given[0].shape)
        if not (kind and issubclass(kind, function.__objclass__)):
            raise Raises
    if handler := IDIOMS.get(id(function)):
        try:
            _signature(handler).bind(m, *given, **keywords)
        except TypeError:
            raise Unsupported(f"{name} with these arguments") from None
        if result := handler(m, *given, **keywords):
            return result
    if all(shapes.is_number(x.shape) or isinstance(x.shape, Static) for x in given):
        return _on_numbers(m, function, given, keywords)
    if id(function) in _OPERATORS and not keywords:
        return m.operate(_OPERATORS[id(function)], *given)
    if function is bool and len(given) == 1:
        return m.operate("truth", *given)
    if function in (abs, float) and (
        method := attributes.special(m, given[0], f"__{function.__name__}__")
    ):
        return m.call(method) if function is abs else m.objects.call(float, [m.call(method)])
    function = np.absolute if function is abs and arrays.is_array(given[0]) else function
    whole = any(sequences.has_positions(x.shape) for x in given)
    if whole and not keywords and (type(function) is np.ufunc or id(function) in _ELEMENTWISE):
        if isinstance(function, np.ufunc) and (function.nin, function.nout) != (len(given), 1):
            raise Unsupported(f"{name} with these arguments")
        return arrays.elementwise(m, function, given, partial(m.apply, function))
    return _on_numbers(m, function, given, keywords)


_signature = functools.cache(inspect.signature)


def _on_numbers(m: Walk, function: Any, given: list[Object], keywords: Keywords) -> Object:
    """Branch on the arguments' classes while a recipe may apply, and else use the rule."""
    options = [shapes.options(x.shape) for x in given]
    classes = [[o.kind for o in found if isinstance(o, Number)] for found in options]
    recipe = next((r for r in RECIPES.get(function, ()) if r.may_apply(classes)), None)
    if not recipe:
        if keywords:
            raise Unsupported(f"{describe(Static(function))} with keywords")
        return m.objects.call(function, given)
    if (k := next((k for k, found in enumerate(options) if len(found) > 1), None)) is not None:
        return m.paths.switch(
            shapes.cases(given[k]),
            lambda x: [_on_numbers(m, function, [*given[:k], x, *given[k + 1 :]], keywords)],
        )[0]
    return _follow(m, function, recipe, given, keywords)


def _follow(
    m: Walk, function: Any, recipe: Recipe, given: list[Object], keywords: Keywords
) -> Object:
    name, objects = describe(Static(function)), m.objects
    if recipe.approximate and m.context.exact:
        raise Unsupported(f'{name}, whose last bits `floats="exact"` cannot promise')
    kinds = result_kinds(function, *(as_number(x, f"{name} of").kind for x in given))
    if recipe.promoted and kinds[0] not in recipe.kinds:
        return objects.call(function, given)
    if not set(keywords) <= set(recipe.keywords):
        raise Unsupported(f"{name} with keywords")
    promoted = [objects.cast(x, kinds[0]) for x in given[: recipe.promoted]]
    result = m.apply(recipe.function, *promoted, *given[len(promoted) :], **keywords)
    if len(kinds) == 1:
        result = objects.cast(result, kinds[0])
    else:
        result = shapes.pack(list(map(objects.cast, shapes.parts(result), kinds)))
    if issubclass(kinds[0], np.inexact):
        check_recipe(Scalars(m.builder), result.leaves, (x for y in given for x in y.leaves))
    return result


def _bind(
    m: Walk, callee: Object, code: CodeType, given: Sequence[Object], keywords: Keywords
) -> list[Object]:
    """The value of each parameter."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given, extra = given[: code.co_argcount], given[code.co_argcount :]
    starred = [shapes.pack(extra)] * bool(code.co_flags & inspect.CO_VARARGS)
    by_name = set(names[max(len(given), code.co_posonlyargcount) :])
    if (extra and not starred) or not by_name.issuperset(keywords):
        raise Raises

    def default(k: int, name: str) -> Object:
        if isinstance(callee.shape, Helper):
            return shapes.bound(m.inputs.get(read_default, callee.shape.source, k, name))
        defaults = shapes.parts(shapes.parts(callee)[1])
        if not -len(defaults) <= k - code.co_argcount < 0:
            raise Raises
        return defaults[k - code.co_argcount]

    values = {**dict(zip(names, given, strict=False)), **keywords}
    return [values.get(name) or default(k, name) for k, name in enumerate(names)] + starred
