"""Lists and arrays that a recursion makes, and passes to its calls or returns from them.

They travel by value. The sender copies one to a berth that all calls share, and the receiver copies
it from there to memory of its own. An argument then exists twice, so neither copy may be changed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import TypeGuard

from liftgpu.errors import Unsupported
from liftgpu.ir.core import integer
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, AllocSite, Tuple
from liftgpu.specialise.core.paths import MAX_ROUNDS, Luggage, Redo
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import lists
from liftgpu.specialise.library.moves import Moves, contents, identity

_MOST_LENGTHS = 2  # of the tuples or the displays in one place, before they are held as lists are


class Transit:
    """Make it in front of the recursion. Its methods may raise `Redo`."""

    def __init__(self, ctx: Specialiser) -> None:
        self._ctx = ctx
        self._origin = ctx.origin
        self._since = ctx.now()
        self._moves = Moves(ctx, is_loop=False)

    def is_own(self, thing: Hashable) -> bool:
        """Whether the recursion has made an object, or one that a key of the walk's names."""
        if isinstance(thing, tuple):
            return any(map(self.is_own, thing))
        time = thing.time if isinstance(thing, AllocSite) else self._ctx.born.get(thing, 0)
        return time > self._since

    def send(self, luggage: Luggage, is_kept: bool) -> Luggage:
        """`is_kept` says that the sender goes on, and may use the objects again."""
        ctx = self._ctx
        luggage = {key: self._of_any_length(key, value) for key, value in luggage.items()}
        for key, value in luggage.items():
            for _, part in contents(value, key):
                if is_kept and self.is_own(identity(part.shape)):
                    ctx.mark_escaped(identity(part.shape))
            for shape in abstract.within(value.shape):
                if isinstance(shape, Tuple) and shape.origin:
                    ctx.mark_escaped(shape.origin)
                elif isinstance(shape, abstract.Instance | abstract.Closure):
                    self._refuse_own(shape)
        moved = {**luggage, **self._moves.carry(luggage)}
        self._moves.inspect(moved)
        return moved

    def _refuse_own(self, shape: abstract.Instance | abstract.Closure) -> None:
        if self.is_own(shape.alloc_site):
            raise Unsupported(f"{shape.describe()} that a recursion makes and passes on")

    def receive(self, luggage: Luggage) -> Luggage:
        ctx, origin = self._ctx, self._ctx.origin
        for _ in range(MAX_ROUNDS):
            ctx.origin = origin, "received"
            moves = Moves(ctx, is_loop=False, since=self._since)
            with contextlib.suppress(Redo):
                moved = {**luggage, **moves.carry(luggage)}
                moves.inspect(moved)
                ctx.origin = origin
                return moved
        raise Unsupported("an object that a recursion makes and passes on")

    def watch_lengths(self, shapes: dict[Hashable, AbstractType]) -> None:
        """Notice a sequence that grows from call to call, as in `place(columns + [column])`."""
        for key, shape in shapes.items():
            lengths = {len(x.items) for x in abstract.options(shape) if _is_display(x)}
            if len(lengths) > _MOST_LENGTHS:
                self._ctx.assumptions.need(("of any length", self._origin, key))

    def _of_any_length(self, key: Hashable, value: AbstractValue) -> AbstractValue:
        ctx = self._ctx
        if ("of any length", self._origin, key) not in ctx.assumptions:
            return value

        def as_list(case: AbstractValue) -> list[AbstractValue]:
            if not _is_display(case.shape):
                return [case]
            items = abstract.parts(case)
            made = lists.make(ctx, integer(len(items)), case.shape.kind, (self._origin, key))
            for k, item in enumerate(items):
                lists.store(ctx, made, integer(k), item)
            ctx.mark_escaped(made.alloc_site)
            return [AbstractValue(made)]

        origin, ctx.origin = ctx.origin, (ctx.origin, key)
        (converted,) = ctx.paths.switch(abstract.cases(value), as_list)
        ctx.origin = origin
        return converted


def _is_display(shape: AbstractType) -> TypeGuard[Tuple]:
    return isinstance(shape, Tuple) and shape.kind in (tuple, list)
