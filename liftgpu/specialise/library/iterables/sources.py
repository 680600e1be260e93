"""The items of an outermost loop over a `map`, a generator, or an iterator of `itertools`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.ir.items import Items
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.iterables import recipes, unranking
from liftgpu.specialise.library.ndarrays.views import ONE

_At = Callable[[Value], AbstractValue]

sequences.source("combinations")(partial(unranking.combinations, 0))
sequences.source("combinations with replacement")(partial(unranking.combinations, 1))
sequences.source("permutations")(unranking.permutations)


@sequences.source("call")
def _call(
    ctx: Specialiser, function: AbstractValue, others: AbstractValue, source: AbstractValue
) -> _At:
    """An iterator for each item, or for each group, that goes through that one alone."""
    groups = grouped(source)
    at = sequences.given(ctx, groups or source)
    return lambda k: ctx.call(
        function, at(k) if groups else abstract.pack([at(k)]), *abstract.parts(others)
    )


@sequences.source("first")
def _first(ctx: Specialiser, generators: AbstractValue) -> _At:
    at = sequences.given(ctx, generators)
    return lambda k: ctx.apply(recipes.first, at(k))


@sequences.source("steps")
def _steps(
    ctx: Specialiser,
    step: AbstractValue,
    state: AbstractValue,
    others: AbstractValue,
    source: AbstractValue,
) -> _At:
    """The `state` has a list of one item for each variable that passes from step to step."""
    items, lists, first = sequences.given(ctx, source), abstract.parts(state), abstract.literal(0)

    def at(k: Value) -> AbstractValue:
        before = [ctx.operate("getitem", x, first) for x in lists]
        item, *after = abstract.parts(ctx.call(step, items(k), *before, *abstract.parts(others)))
        for holder, value in zip(lists, after, strict=True):
            ctx.operate("setitem", value, holder, first)
        return item

    return at


@sequences.source("repeat")
def _repeat(ctx: Specialiser, item: AbstractValue) -> _At:
    return lambda _: item


@sequences.source("pairwise")
def _pairwise(ctx: Specialiser, sequence: AbstractValue, start: AbstractValue) -> _At:
    items, apply = sequences.run(ctx, sequence), ctx.builder.apply

    def at(k: Value) -> AbstractValue:
        index = apply("add", start.leaves[0], k)
        return abstract.pack([items.at(index), items.at(apply("add", index, ONE))])

    return at


def check_unchanged(ctx: Specialiser, iterable: abstract.AbstractType, since: int) -> None:
    """`pairwise` remembers an item that a kernel reads again, so no loop may have changed it."""
    for part in abstract.within(iterable):
        if _sort(part) != "pairwise" or not isinstance(part, abstract.Tuple):
            continue
        if isinstance(sequence := part.items[1], abstract.Packed):
            uses = ctx.inputs.signature.claims
            is_changed = any(use.writes and use.source == sequence.source for use in uses)
        else:
            is_changed = any(ctx.changed.get(x, 0) > since for x in ctx.memories(sequence))
        if is_changed:
            raise Unsupported("`pairwise` of a sequence that the loop changes")


def _sort(source: abstract.AbstractType) -> object:
    """Return the name that a source starts with."""
    name = source.items[0] if isinstance(source, abstract.Tuple) and source.items else None
    return name.value if isinstance(name, abstract.Static) else None


def grouped(source: AbstractValue) -> AbstractValue | None:
    """If a source's items come in groups, return the source of those."""
    return abstract.parts(source)[1] if _sort(source.shape) == "flattened" else None


def groups_of(iterable: AbstractValue) -> AbstractValue | None:
    """Do the same for all that an outermost loop goes through."""
    if not (isinstance(iterable.shape, abstract.Stream) and iterable.shape.how is Items):
        return None
    numbers, source = abstract.parts(iterable)
    groups = grouped(source)
    return groups and abstract.with_parts(iterable.shape, [numbers, groups])
