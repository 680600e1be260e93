"""`for` over anything: a range, what has positions, the elements of an array, or a generator."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from liftgpu import workgroups
from liftgpu.errors import Unsupported
from liftgpu.ir.core import Label, Value
from liftgpu.ir.items import Items
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.registry import idiom
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.shapes import Object, Stream, whole_number
from liftgpu.specialise.core.walk import Walk, static
from liftgpu.specialise.library import arrays, sequence_recipes, sequences
from liftgpu.specialise.library.loops import Heading, repeat, up_to

# Given an item, the target that goes on to the next, and the carried objects.
Body = Callable[[Object, Target, Sequence[Object]], object]
_NO, _START = shapes.literal(False), shapes.literal(0)


def iterate(
    m: Walk, iterable: Object, inits: Sequence[Object], heading: Heading, body: Body
) -> Sequence[Object]:
    shape, outer = iterable.shape, m.loop_start
    if isinstance(shape, shapes.Generator):
        return _generated(m, iterable, inits, body)
    m.consult(iterable)
    start = m.now()

    def step(item: Callable[[], Object], target: Target, carried: Sequence[Object]) -> None:
        found, m.loop_start = item(), start
        try:
            body(found, target, carried)
        finally:
            m.loop_start = outer

    spans, at = _spans(m, iterable)
    levels = list(zip(spans, _roles(shape, len(spans)), strict=True))
    results = _nest(
        m, levels, inits, heading, lambda place, *rest: step(partial(at, *place), *rest)
    )
    m.consult(iterable, repeatedly=False)
    if sequences.is_resized(m, shape, start):
        raise Unsupported("a loop over a list whose length it changes")
    return results


def _spans(m: Walk, iterable: Object) -> tuple[list[Sequence[Value]], Callable[..., Object]]:
    """The ranges of a nest of loops, and the item at their indices."""
    shape = iterable.shape
    if isinstance(shape, shapes.Range):
        return [iterable.leaves], whole_number
    if not isinstance(shape, Stream) or shape.how not in (np.flatiter, itertools.product, Items):
        extent, at = sequences.run(m, iterable)
        return [up_to(extent)], at
    sequences.use_up(m, shape.birth)
    if not shape.items:
        raise Unsupported("a product of nothing")
    first, *others = parts = shapes.parts(iterable)
    if shape.how is np.flatiter:
        if not (extents := arrays.extents(first)):
            raise Unsupported("an array with no axes")
        return list(map(up_to, extents)), lambda *at: arrays.element(m, first, at)
    if shape.how is not Items:
        pools = [sequences.run(m, x) for x in parts]
        return [up_to(x.extent) for x in pools], partial(_picked, pools)
    if pools := sequences.given_rows(m, others[0]):
        return [first.leaves, *(up_to(x.extent) for x in pools[1:])], partial(_picked, pools)
    return [first.leaves], sequences.given(m, others[0])


def _roles(shape: shapes.Shape, count: int) -> list[str]:
    """Of each loop of the nest, from the ranges that it goes through, however they are wrapped."""
    if isinstance(shape, Stream) and shape.how is itertools.product:
        return [_roles(pool, 1)[0] for pool in shape.items]
    if isinstance(shape, Stream) and shape.how in (enumerate, zip, reversed):
        return [max(_roles(part, 1)[0] for part in shape.items)]
    return [shape.role if isinstance(shape, shapes.Range) else ""] * count


def _picked(pools: Sequence[sequences.Run], *indices: Value) -> Object:
    return shapes.pack([pool.at(k) for pool, k in zip(pools, indices, strict=True)])


def _nest(
    m: Walk,
    spans: Sequence[tuple[Sequence[Value], str]],
    inits: Sequence[Object],
    heading: Heading,
    step: Callable[..., None],
    indices: tuple[Value, ...] = (),
) -> Sequence[Object]:
    def body(index: Value, target: Target, carried: Sequence[Object]) -> None:
        if len(spans) == 1:
            step((*indices, index), target, carried)
        else:
            inner = replace(
                heading, label=Label(joined=heading.label.site is not None or heading.label.joined)
            )
            m.paths.jump(target, _nest(m, spans[1:], carried, inner, step, (*indices, index)))

    span, role = spans[0]
    return repeat(m, span, inits, replace(heading, label=replace(heading.label, role=role)), body)


def _generated(m: Walk, generator: Object, inits: Sequence[Object], body: Body) -> Sequence[Object]:
    """The generator's own loops carry the consumer's objects as a part of the state."""
    origin = m.origin
    keys = [("carried", origin, k) for k in range(len(inits))]
    m.paths.state.update(zip(keys, inits, strict=True))

    def consume(item: Object) -> None:
        m.origin, carried = origin, [m.paths.state[key] for key in keys]
        results = m.paths.scope(lambda target: body(item, target, carried))
        m.paths.state.update(zip(keys, results, strict=True))

    m.resume(generator, consume)
    return [m.paths.state.pop(key) for key in keys]


def for_each(m: Walk, iterable: Object, action: Callable[[Object], object]) -> None:
    origin = m.origin

    def body(item: Object, target: Target, _: object) -> None:
        m.origin = origin
        action(item)
        m.paths.jump(target, [])

    iterate(m, iterable, [], Heading(), body)
    m.origin = origin


def stream(m: Walk, how: object, *parts: Object) -> Object:
    return shapes.compound(Stream, parts, m.birth(), how)


def positional(m: Walk, iterable: Object) -> Object:
    """A generator is run to its end first."""
    return iterable if sequences.has_positions(iterable.shape) else m.apply(list, iterable)


def _with_role(role: str, m: Walk, /, *bounds: Object) -> Object:
    return Object(shapes.Range(role), m.apply(range, *bounds).leaves)


idiom(workgroups.groups)(partial(_with_role, "groups"))
idiom(workgroups.items)(partial(_with_role, "items"))


@idiom(enumerate)
def _enumerate(m: Walk, iterable: Object, start: Object = _START) -> Object:
    first = whole_number(m.objects.index(start, "a count from"))
    if sequences.has_positions(iterable.shape):
        return stream(m, enumerate, iterable, first)
    return m.apply(sequence_recipes.numbered, iterable, first)


@idiom(zip)
def _zip(m: Walk, /, *iterables: Object, strict: Object = _NO) -> Object:
    for x in iterables:
        if not sequences.has_positions(x.shape):
            raise Unsupported(f"`zip` of {shapes.describe(x.shape)}")
    return stream(m, zip, shapes.number(bool, m.truth(strict)), *iterables)


@idiom(map)
def _map(m: Walk, function: Object, first: Object, /, *others: Object) -> Object:
    if all(sequences.has_positions(x.shape) for x in (first, *others)):
        return stream(m, map, function, first, *others)
    if others:
        raise Unsupported("`map` over a generator and more")
    return m.apply(sequence_recipes.mapped, function, first)


@idiom(filter)
def _filter(m: Walk, function: Object, iterable: Object, /) -> Object:
    return m.apply(sequence_recipes.filtered, function, iterable)


@idiom(reversed)
def _reversed(m: Walk, sequence: Object, /) -> Object:
    if isinstance(sequence.shape, Stream | shapes.Generator):
        raise Raises
    return stream(m, reversed, sequence)


@idiom(itertools.product)
def _product(m: Walk, /, *iterables: Object, repeat: Object | None = None) -> Object:
    """It copies all that it is given, which a range or a tuple can do without."""
    fixed = (isinstance(x.shape, shapes.Range) or shapes.is_tuple(x.shape) for x in iterables)
    pools = [x if plain else m.apply(list, x) for x, plain in zip(iterables, fixed, strict=True)]
    if (times := static(repeat) if repeat else 1) not in range(9):
        raise Unsupported("so many repeats of a product")
    return stream(m, itertools.product, *pools * times)


@idiom(np.ndindex)
def _ndindex(m: Walk, /, *lengths: Object) -> Object:
    if len(lengths) == 1 and shapes.is_tuple(lengths[0].shape):
        lengths = tuple(shapes.parts(lengths[0]))
    return _product(m, *(m.apply(range, whole_number(x)) for x in arrays.lengths_from(m, lengths)))


def unpack(m: Walk, value: Object, count: int) -> list[Object]:
    extent, at = sequences.run(m, m.consult(positional(m, value)), "unpacking")
    if (fits := m.builder.apply("eq", extent, shapes.literal(count).leaves[0])) == _NO.leaves[0]:
        raise Raises
    m.builder.check(fits)
    return [at(shapes.literal(k).leaves[0]) for k in range(count)]


def unpack_starred(m: Walk, value: Object, before: int, after: int) -> list[Object]:
    whole = m.apply(list, value)
    ends = [shapes.literal(k) for k in (*range(before), *range(-after, 0))]
    if before + after:
        m.operate("getitem", whole, shapes.literal(before + after - 1))  # so that there are enough
    items = [m.operate("getitem", whole, k) for k in ends]
    rest = m.operate("getitem", whole, shapes.literal(slice(before, -after or None)))
    return [*items[:before], rest, *items[before:]]


def spread(m: Walk, callee: Object, starred: Object) -> Object:
    """`callee(*starred)`. If their number is not known, it is taken to be what it asks for."""
    if isinstance(starred.shape, shapes.Tuple) and starred.shape.names is None:
        return m.call(callee, *shapes.parts(starred))
    if isinstance(callee.shape, shapes.Helper | shapes.Closure):
        return m.call(callee, *unpack(m, starred, callee.shape.code.co_argcount))
    if callee.shape == shapes.Static(zip) and not isinstance(
        starred.shape, Stream | shapes.Generator
    ):
        return stream(m, shapes.Across, starred)
    raise Unsupported(f"{shapes.describe(starred.shape)} as a starred argument")
