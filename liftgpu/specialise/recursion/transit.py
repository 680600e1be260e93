"""Lists and arrays that a recursion makes, and passes to its calls or returns from them.

They travel by value. The sender copies one to a berth that all calls share, and the receiver copies
it from there to memory of its own. A result and a temporary argument have then moved. Any other
argument exists twice, so either both copies stay unchanged, or the callee's is copied back.
"""

from __future__ import annotations

import contextlib
from collections.abc import Container, Hashable, Sequence
from typing import TypeGuard

from liftgpu.errors import Unsupported
from liftgpu.ir.core import integer
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, AllocSite, Tuple
from liftgpu.specialise.core.paths import MAX_ROUNDS, Luggage, Redo
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import lists, sequences
from liftgpu.specialise.library.moves import Aggregate, Moves, contents, identity
from liftgpu.specialise.library.ndarrays import arrays, views

_MOST_LENGTHS = 2  # of the tuples or the displays in one place, before they are held as lists are


class Transit:
    """Make it in front of the recursion. Its methods may raise `Redo`."""

    def __init__(self, ctx: Specialiser) -> None:
        self._ctx = ctx
        self._origin = ctx.origin
        self._since = ctx.now()
        self._moves = Moves(ctx, is_loop=False)
        self.copies_back = ("copies back", self._origin) in ctx.assumptions
        self._has_frozen = False

    def is_own(self, thing: Hashable) -> bool:
        """Whether the recursion has made an object, or one that a key of the walk's names."""
        if isinstance(thing, tuple):
            return any(map(self.is_own, thing))
        time = thing.time if isinstance(thing, AllocSite) else self._ctx.born.get(thing, 0)
        return time > self._since

    def own_parts(self, value: AbstractValue) -> list[Hashable]:
        """Return the identities of the lists and arrays in it that travel by value."""
        things = (identity(part.shape) for _, part in contents(value, None))
        return [thing for thing in things if self.is_own(thing)]

    def freeze(self, value: AbstractValue, temporaries: Container[Hashable] = ()) -> None:
        """Forbid changes to what is about to exist twice."""
        for thing in self.own_parts(value):
            if thing not in temporaries:
                self._ctx.mark_escaped(thing)
                self._has_frozen = True

    def try_copying_back(self) -> None:
        """Start again with that, if a frozen argument may be why the recursion was declined."""
        if self._has_frozen:
            self._ctx.assumptions.need(("copies back", self._origin))

    def send(self, luggage: Luggage) -> Luggage:
        ctx = self._ctx
        luggage = {k: self._of_any_length(k, x) for k, x in luggage.items()}
        for shape in (part for x in luggage.values() for part in abstract.within(x.shape)):
            if isinstance(shape, Tuple) and shape.origin:
                ctx.mark_escaped(shape.origin)
            elif isinstance(shape, abstract.Instance | abstract.Closure):
                self._refuse_own(shape)
        moved = {**luggage, **self._moves.carry(luggage)}
        self._moves.inspect(moved)
        return moved

    def _refuse_own(self, shape: abstract.Instance | abstract.Closure) -> None:
        if self.is_own(shape.alloc_site):
            changing = ", whose attributes change," if isinstance(shape, abstract.Instance) else ""
            raise Unsupported(f"{shape.describe()}{changing} that a recursion makes and passes on")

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

    def copy_back(self, argument: AbstractValue, final: AbstractValue) -> None:
        """Give an argument the contents that the callee's copy has ended with."""
        if self.own_parts(argument):
            self._ctx.split([argument, final], self._copy_back)

    def _copy_back(self, pair: Sequence[AbstractValue]) -> Sequence[AbstractValue]:
        """A pair of different sorts is a combination of choices that never happens."""
        ctx, (argument, final) = self._ctx, pair
        if isinstance(argument.shape, Tuple | Aggregate):
            if isinstance(final.shape, Tuple | Aggregate):
                for parts in zip(abstract.parts(argument), abstract.parts(final), strict=False):
                    self.copy_back(*parts)
            return []
        if not (self.own_parts(argument) and self.own_parts(final)):
            return []
        if arrays.is_array(argument) and _is_like(ctx, argument, final):
            views.prepare_store(ctx, (target := arrays.as_view(ctx, argument)).array)
            arrays.copy_into(ctx, target, final)
        elif argument.shape.python_class() is final.shape.python_class() is list:
            own, items = lists.changeable(ctx, argument, resized=True), sequences.run(ctx, final)
            lists.copy_into(ctx, own, items)
            lists.resize(ctx, own, views.length(ctx, items.extent))
        if not ctx.is_fresh(identity(final.shape)):  # the callee has kept it somewhere too
            self.freeze(argument)
        return []

    # Tuples and displays whose length varies

    def watch_lengths(self, key: Hashable, shape: AbstractType) -> None:
        """Notice a sequence that grows from call to call, as in `place(columns + [column])`."""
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


def _is_like(ctx: Specialiser, array: AbstractValue, other: AbstractValue) -> bool:
    if not arrays.is_array(other) or arrays.kind_of(ctx, array) is not arrays.kind_of(ctx, other):
        return False
    return len(arrays.extents(array)) == len(arrays.extents(other))
