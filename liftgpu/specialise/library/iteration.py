"""`for` over anything: a range, what has positions, the elements of an array, or a generator."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from liftgpu import workgroups
from liftgpu.errors import Obstacle, Unsupported
from liftgpu.ir.core import Const, Label, Value, integer
from liftgpu.ir.items import Items
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Stream, whole_number
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.protocol import Indexable
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library import packed, sequence_recipes, sequences, short_lists
from liftgpu.specialise.library.iterables import sources
from liftgpu.specialise.library.loops import Heading, repeat, up_to
from liftgpu.specialise.library.ndarrays import arrays

# Given an item, the target that goes on to the next, and the carried objects.
Body = Callable[[AbstractValue, Target, Sequence[AbstractValue]], object]
# Iterations that are unrolled unasked, and copies of one body in a nest.
_FEW_NUMBERS, _FEW_OBJECTS, _MOST_COPIES = 4, 16, 128
_FAR = 1 << 32
_NO, _START = abstract.literal(False), abstract.literal(0)


def iterate(
    ctx: Specialiser,
    iterable: AbstractValue,
    inits: Sequence[AbstractValue],
    heading: Heading,
    body: Body,
) -> Sequence[AbstractValue]:
    iterable = protocol.iterator.attempt(ctx, iterable) or iterable
    shape, outer = iterable.shape, ctx.loop_start
    if isinstance(shape, abstract.Generator):
        return _generated(ctx, iterable, inits, body)
    if groups := sources.groups_of(iterable):
        return iterate(ctx, groups, inits, heading, partial(_through_a_group, ctx, heading, body))
    ctx.consult(iterable)
    start = ctx.now()

    def step(
        item: Callable[[], AbstractValue], target: Target, carried: Sequence[AbstractValue]
    ) -> None:
        found, ctx.loop_start = item(), start
        try:
            body(found, target, carried)
        finally:
            ctx.loop_start = outer

    def check_unchanged() -> None:
        ctx.consult(iterable, repeatedly=False)
        sources.check_unchanged(ctx, shape, start)
        if sequences.is_resized(ctx, shape, start):
            raise Unsupported("a loop over a list whose length it changes")

    def checked_item(place: Sequence[Value]) -> AbstractValue:
        check_unchanged()  # now, since an unrolled loop may never come to its end
        return at(*place)

    spans, at = _spans(ctx, iterable)
    levels = list(zip(spans, _roles(shape, len(spans)), strict=True))
    with _unrolling(ctx, shape, heading, spans) as places:
        if places is None:
            results = _nest(
                ctx, levels, inits, heading, lambda place, *rest: step(partial(at, *place), *rest)
            )
        else:
            results = _unrolled(ctx, [partial(checked_item, x) for x in places], inits, body)
    check_unchanged()
    return results


def _through_a_group(
    ctx: Specialiser,
    heading: Heading,
    body: Body,
    group: AbstractValue,
    target: Target,
    carried: Sequence[AbstractValue],
) -> None:
    inner = partial(iterate, ctx, inits=carried, heading=replace(heading, label=Label()), body=body)
    ctx.paths.jump(target, ctx.paths.switch(abstract.cases(group), inner))


@contextlib.contextmanager
def _unrolling(
    ctx: Specialiser,
    iterable: abstract.AbstractType,
    heading: Heading,
    spans: Sequence[Sequence[Value]],
) -> Iterator[list[tuple[Value, ...]] | None]:
    """Give the indices of each iteration, if a host program is to have the loop unrolled.

    Its item is then a constant, as an axis has to be, and its statements can be fused with others.
    A loop that is a little too long for that is unrolled only if it cannot be compiled otherwise.
    """
    ends = [[int(x.value) for x in span if isinstance(x, Const)] for span in spans]
    is_fixed = all(len(x) == 3 and x[2] and max(map(abs, x)) < _FAR for x in ends)
    ranges = [range(*x) for x in ends] if is_fixed else []
    count = math.prod(map(len, ranges))
    copies = math.prod((of for _, of in ctx.unrolled), start=count)
    is_short = is_fixed and count <= short_lists.LONGEST and copies <= _MOST_COPIES
    if not (ctx.on_host and is_short) or any(_roles(iterable, len(spans))):
        yield None
        return
    is_few = count <= (_FEW_OBJECTS if _holds_objects(iterable) else _FEW_NUMBERS)
    if (is_few and heading.reads_item) or ("unrolled", ctx.origin) in ctx.assumptions:
        yield [tuple(map(integer, place)) for place in itertools.product(*ranges)]
        return
    outer, ctx.unrollable = ctx.unrollable, (*ctx.unrollable, ctx.origin)
    try:
        yield None
    except (Unsupported, Obstacle):
        ctx.restart_unrolled()
        raise
    finally:
        ctx.unrollable = outer


def _holds_objects(shape: abstract.AbstractType) -> bool:
    if isinstance(shape, Stream):
        return any(map(_holds_objects, shape.items))
    if isinstance(shape, abstract.Tuple):
        return not all(map(abstract.is_number, shape.items))
    return isinstance(shape, abstract.ShortList | abstract.Packed)


def _unrolled(
    ctx: Specialiser,
    items: Sequence[Callable[[], AbstractValue]],
    carried: Sequence[AbstractValue],
    body: Body,
) -> Sequence[AbstractValue]:
    outer, origin = ctx.unrolled, ctx.origin
    try:
        for k, item in enumerate(items):
            ctx.unrolled, ctx.origin = (*outer, (k, len(items))), (origin, k)
            carried = ctx.paths.scope(partial(_turn, body, item(), carried))
    finally:
        ctx.unrolled, ctx.origin = outer, origin
    return carried


def _turn(body: Body, item: AbstractValue, carried: Sequence[AbstractValue], end: Target) -> None:
    body(item, end, carried)


def _spans(
    ctx: Specialiser, iterable: AbstractValue
) -> tuple[list[Sequence[Value]], Callable[..., AbstractValue]]:
    """The ranges of a nest of loops, and the item at their indices."""
    shape = iterable.shape
    if isinstance(shape, abstract.Range):
        return [iterable.leaves], whole_number
    if not isinstance(shape, Stream) or shape.how not in (np.flatiter, itertools.product, Items):
        extent, at = sequences.run(ctx, iterable)
        return [up_to(extent)], at
    sequences.use_up(ctx, shape.alloc_site)
    if not shape.items:
        raise Unsupported("a product of nothing")
    first, *others = parts = abstract.parts(iterable)
    if shape.how is np.flatiter:
        if not (extents := arrays.extents(first)):
            raise Unsupported("an array with no axes")
        return list(map(up_to, extents)), lambda *at: arrays.element(ctx, first, at)
    if shape.how is not Items:
        pools = [sequences.run(ctx, x) for x in parts]
        return [up_to(x.extent) for x in pools], partial(_picked, pools)
    if pools := sequences.given_rows(ctx, others[0]):
        return [first.leaves, *(up_to(x.extent) for x in pools[1:])], partial(_picked, pools)
    return [first.leaves], sequences.given(ctx, others[0])


def _roles(shape: abstract.AbstractType, count: int) -> list[str]:
    """Find each loop's role in the nest from its range, however that is wrapped."""
    if isinstance(shape, Stream) and shape.how is itertools.product:
        return [_roles(pool, 1)[0] for pool in shape.items]
    if isinstance(shape, Stream) and shape.how in (enumerate, zip, reversed):
        return [max(_roles(part, 1)[0] for part in shape.items)]
    return [shape.role if isinstance(shape, abstract.Range) else ""] * count


def _picked(pools: Sequence[Indexable], *indices: Value) -> AbstractValue:
    return abstract.pack([pool.at(k) for pool, k in zip(pools, indices, strict=True)])


def _nest(
    ctx: Specialiser,
    spans: Sequence[tuple[Sequence[Value], str]],
    inits: Sequence[AbstractValue],
    heading: Heading,
    step: Callable[..., None],
    indices: tuple[Value, ...] = (),
) -> Sequence[AbstractValue]:
    def body(index: Value, target: Target, carried: Sequence[AbstractValue]) -> None:
        if len(spans) == 1:
            step((*indices, index), target, carried)
        else:
            inner = replace(
                heading, label=Label(joined=heading.label.site is not None or heading.label.joined)
            )
            ctx.paths.jump(target, _nest(ctx, spans[1:], carried, inner, step, (*indices, index)))

    span, role = spans[0]
    return repeat(ctx, span, inits, replace(heading, label=replace(heading.label, role=role)), body)


def _generated(
    ctx: Specialiser, generator: AbstractValue, inits: Sequence[AbstractValue], body: Body
) -> Sequence[AbstractValue]:
    """The generator's own loops carry the consumer's objects as a part of the state."""
    _check_arguments(ctx, generator)
    origin = ctx.origin
    keys = [("carried", origin, k) for k in range(len(inits))]
    ctx.paths.state.update(zip(keys, inits, strict=True))

    def consume(item: AbstractValue) -> None:
        ctx.origin, carried = origin, [ctx.paths.state[key] for key in keys]
        results = ctx.paths.scope(lambda target: body(item, target, carried))
        ctx.paths.state.update(zip(keys, results, strict=True))

    ctx.resume(generator, consume)
    return [ctx.paths.state.pop(key) for key in keys]


def _check_arguments(ctx: Specialiser, generator: AbstractValue) -> None:
    """CPython starts to iterate as it makes `enumerate(d)`, and raises if `d` is then resized."""
    assert isinstance(generator.shape, abstract.Generator)
    made_at, arguments = generator.shape.alloc_site.time, generator.shape.items[1:]
    if any(sequences.has_other_keys(ctx, x, made_at) for x in arguments):
        raise Unsupported("an iterator over a dict or a set whose keys have changed since")


def for_each(
    ctx: Specialiser, iterable: AbstractValue, action: Callable[[AbstractValue], object]
) -> None:
    origin = ctx.origin

    def body(item: AbstractValue, target: Target, _: object) -> None:
        ctx.origin = origin
        action(item)
        ctx.paths.jump(target, [])

    iterate(ctx, iterable, [], Heading(), body)
    ctx.origin = origin


def stream(ctx: Specialiser, how: object, *parts: AbstractValue) -> AbstractValue:
    return abstract.compound(Stream, parts, ctx.alloc_site(), how)


def positional(ctx: Specialiser, iterable: AbstractValue) -> AbstractValue:
    """A generator is run to its end first."""
    return iterable if sequences.has_positions(iterable.shape) else ctx.apply(list, iterable)


def _with_role(role: str, ctx: Specialiser, /, *bounds: AbstractValue) -> AbstractValue:
    return AbstractValue(abstract.Range(role), ctx.apply(range, *bounds).leaves)


lowering(workgroups.groups)(partial(_with_role, "groups"))
lowering(workgroups.items)(partial(_with_role, "items"))


@lowering(enumerate)
def _enumerate(
    ctx: Specialiser, iterable: AbstractValue, start: AbstractValue = _START
) -> AbstractValue:
    first = whole_number(ctx.objects.index(start, "a count from"))
    if sequences.has_positions(iterable.shape):
        return stream(ctx, enumerate, iterable, first)
    return ctx.apply(sequence_recipes.numbered, iterable, first)


@lowering(zip)
def _zip(
    ctx: Specialiser, /, *iterables: AbstractValue, strict: AbstractValue = _NO
) -> AbstractValue:
    iterables = tuple(
        x if isinstance(x.shape, abstract.Window) else protocol.iterator.attempt(ctx, x) or x
        for x in iterables
    )
    for x in iterables:
        if not sequences.has_positions(x.shape):
            raise Unsupported(f"`zip` of {x.shape.describe()}")
    return stream(ctx, zip, abstract.number(bool, ctx.truth(strict)), *iterables)


@lowering(map)
def _map(
    ctx: Specialiser, function: AbstractValue, first: AbstractValue, /, *others: AbstractValue
) -> AbstractValue:
    if all(sequences.has_positions(x.shape) for x in (first, *others)):
        return stream(ctx, map, function, first, *others)
    if others:
        raise Unsupported("`map` over a generator and more")
    return ctx.apply(sequence_recipes.mapped, function, first)


@lowering(filter)
def _filter(ctx: Specialiser, function: AbstractValue, iterable: AbstractValue, /) -> AbstractValue:
    return ctx.apply(sequence_recipes.filtered, function, iterable)


@lowering(reversed)
def _reversed(ctx: Specialiser, sequence: AbstractValue, /) -> AbstractValue:
    if isinstance(sequence.shape, Stream | abstract.Generator):
        raise Raises
    return stream(ctx, reversed, sequence)


@lowering(itertools.product)
def _product(
    ctx: Specialiser, /, *iterables: AbstractValue, repeat: AbstractValue | None = None
) -> AbstractValue:
    """It copies all that it is given, which a range or a tuple can do without."""
    fixed = (isinstance(x.shape, abstract.Range) or abstract.is_tuple(x.shape) for x in iterables)
    pools = [x if plain else ctx.apply(list, x) for x, plain in zip(iterables, fixed, strict=True)]
    if (times := static(repeat) if repeat else 1) not in range(9):
        raise Unsupported("so many repeats of a product")
    return stream(ctx, itertools.product, *pools * times)


@lowering(np.ndindex)
def _ndindex(ctx: Specialiser, /, *lengths: AbstractValue) -> AbstractValue:
    if len(lengths) == 1 and abstract.is_tuple(lengths[0].shape):
        lengths = tuple(abstract.parts(lengths[0]))
    return _product(
        ctx, *(ctx.apply(range, whole_number(x)) for x in arrays.lengths_from(ctx, lengths))
    )


def unpack(ctx: Specialiser, value: AbstractValue, count: int) -> list[AbstractValue]:
    extent, at = sequences.run(ctx, ctx.consult(positional(ctx, value)), "unpacking")
    if (fits := ctx.builder.apply("eq", extent, abstract.literal(count).leaves[0])) == _NO.leaves[
        0
    ]:
        raise Raises
    ctx.builder.check(fits)
    return [at(abstract.literal(k).leaves[0]) for k in range(count)]


def unpack_starred(
    ctx: Specialiser, value: AbstractValue, before: int, after: int
) -> list[AbstractValue]:
    whole = ctx.apply(list, value)
    ends = [abstract.literal(k) for k in (*range(before), *range(-after, 0))]
    if before + after:
        ctx.operate(
            "getitem", whole, abstract.literal(before + after - 1)
        )  # so that there are enough
    items = [ctx.operate("getitem", whole, k) for k in ends]
    rest = ctx.operate("getitem", whole, abstract.literal(slice(before, -after or None)))
    return [*items[:before], rest, *items[before:]]


def spread(ctx: Specialiser, callee: AbstractValue, starred: AbstractValue) -> AbstractValue:
    """`callee(*starred)`. If their number is not known, it is taken to be what it asks for."""
    if ctx.on_host and (
        isinstance(starred.shape, abstract.Generator | Stream)
        or packed.count_of_objects(ctx, starred)
    ):
        starred = ctx.apply(tuple, starred)
    starred = short_lists.as_now(ctx, starred)
    if isinstance(starred.shape, abstract.Tuple) and starred.shape.names is None:
        return ctx.call(callee, *abstract.parts(starred))
    if isinstance(callee.shape, abstract.Helper | abstract.Closure):
        return ctx.call(callee, *unpack(ctx, starred, callee.shape.code.co_argcount))
    if callee.shape == abstract.Static(zip) and not isinstance(
        starred.shape, Stream | abstract.Generator
    ):
        return stream(ctx, abstract.Across, starred)
    raise Unsupported(f"{starred.shape.describe()} as a starred argument")
