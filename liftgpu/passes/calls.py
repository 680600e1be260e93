"""Calls during specialisation. A helper is inlined, and so is a recipe from the library."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from liftgpu.errors import Declined, Unsupported
from liftgpu.ir.model import Block, Function
from liftgpu.passes import inputs, shapes
from liftgpu.passes.functions import is_known
from liftgpu.passes.library import RECIPES, Recipe
from liftgpu.passes.objects import Objects, as_number
from liftgpu.passes.paths import Paths
from liftgpu.passes.scalars import Raises, result_kinds
from liftgpu.passes.shapes import Helper, Number, Object, describe

MAX_INLINING_DEPTH = 16

NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
NOT_PLAIN |= inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Callers = tuple[CodeType, ...]


@dataclass(frozen=True)
class Context:
    lift: Callable[[CodeType], Function]
    exact: bool
    in_order: bool
    changing_cells: frozenset[str]  # a helper would see these as they were before the loop


@dataclass(frozen=True)
class Calls:
    paths: Paths
    objects: Objects
    values: inputs.Inputs
    context: Context
    # Specialises a helper's body, given its source among the inputs and its parameters' values.
    run: Callable[[Block, int, Callers, list[Object]], list[Object]]

    def call(
        self, callers: Callers, callee: Object, arguments: list[Object], keywords: tuple[str, ...]
    ) -> Sequence[Object]:
        match callee.shape:
            case Helper() as helper:
                return self._inline(callers, helper, arguments, keywords)
            case shapes.Method(function, receiver):
                return self._known(
                    callers, function, [Object(receiver, callee.leaves), *arguments], keywords
                )
            case shapes.Static(function) if is_known(function):
                return self._known(callers, function, arguments, keywords)
        raise Unsupported(f"a call to {describe(callee.shape)}")

    def _known(
        self, callers: Callers, function: Any, arguments: list[Object], keywords: tuple[str, ...]
    ) -> Sequence[Object]:
        """Branch on the arguments' classes while a recipe may apply, and else use the rule."""
        count = len(arguments) - len(keywords)
        options = [shapes.options(x.shape) for x in arguments[:count]]
        classes = [[o.kind for o in found if isinstance(o, Number)] for found in options]
        recipe = next((r for r in RECIPES.get(function, ()) if r.may_apply(classes)), None)
        if not recipe:
            if keywords:
                raise Unsupported(f"{describe(shapes.Static(function))} with keywords")
            return [self.objects.call(function, arguments)]
        if (k := next((k for k, found in enumerate(options) if len(found) > 1), None)) is not None:
            return self.paths.switch(
                shapes.cases(arguments[k]),
                lambda x: self._known(
                    callers, function, [*arguments[:k], x, *arguments[k + 1 :]], keywords
                ),
            )
        return [self._follow(callers, function, recipe, arguments, keywords)]

    def _follow(
        self,
        callers: Callers,
        function: Any,
        recipe: Recipe,
        arguments: list[Object],
        keywords: tuple[str, ...],
    ) -> Object:
        name = describe(shapes.Static(function))
        if recipe.approximate and self.context.exact:
            raise Unsupported(f'{name}, whose last bits `floats="exact"` cannot promise')
        count = len(arguments) - len(keywords)
        kinds = result_kinds(
            function, *(as_number(x, f"{name} of").kind for x in arguments[:count])
        )
        if recipe.promoted and kinds[0] not in recipe.kinds:
            return self.objects.call(function, arguments)
        if not set(keywords) <= set(recipe.keywords):
            raise Unsupported(f"{name} with keywords")
        promoted = [self.objects.cast(x, kinds[0]) for x in arguments[: recipe.promoted]]
        helper = self.values.get(inputs.read_constant, inputs.FRAME, recipe.function, name).shape
        assert isinstance(helper, Helper)
        (result,) = self._inline(
            callers, helper, [*promoted, *arguments[len(promoted) :]], keywords
        )
        if len(kinds) == 1:
            return self.objects.cast(result, kinds[0])
        return shapes.pack(list(map(self.objects.cast, self.objects.items(result), kinds)))

    def _inline(
        self, callers: Callers, helper: Helper, arguments: list[Object], keywords: tuple[str, ...]
    ) -> Sequence[Object]:
        code, name = helper.code, f"`{helper.code.co_name}`"
        if code in callers:
            raise Declined(f"The helper {name} is recursive.", "Write it as a loop.")
        if len(callers) >= MAX_INLINING_DEPTH:
            raise Declined(f"Its calls to helpers nest more than {MAX_INLINING_DEPTH} deep.")
        if code.co_flags & NOT_PLAIN:
            raise Unsupported(f"{name}, a generator or a function with starred parameters")
        if shared := self.context.changing_cells.intersection(code.co_freevars):
            raise Unsupported(f"{name}, which reads `{min(shared)}` as the loop changes it")
        values = self._bind(helper, arguments, keywords)
        for k, variable in enumerate(code.co_freevars):
            values.append(self.values.get(inputs.read_cell, helper.source, k, variable))
        return self.run(self.context.lift(code).body, helper.source, (*callers, code), values)

    def _bind(
        self, helper: Helper, arguments: list[Object], keywords: tuple[str, ...]
    ) -> list[Object]:
        """The value of each parameter."""
        code = helper.code
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        count = len(arguments) - len(keywords)
        by_name = set(names[max(count, code.co_posonlyargcount) :])
        if count > code.co_argcount or not by_name.issuperset(keywords):
            raise Raises
        given = dict(zip((*names[:count], *keywords), arguments, strict=True))
        return [
            given.get(name)
            or shapes.bound(self.values.get(inputs.read_default, helper.source, k, name))
            for k, name in enumerate(names)
        ]
