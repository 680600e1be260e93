"""The inner loops that a host program hands to their own sites, instead of taking them in.

Such a loop keeps all that it would have outside a program: its options, reductions, packed lists
and report. The program does not look into it, so it may read and write any array.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.frontend.iterators import length_of
from liftgpu.ir.core import LOOPS, TRUE, Block, Label, Op, Value
from liftgpu.ir.program import Offload, Outcomes
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing.columns import LENGTH
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.signature import FRAME, Frame
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.host.objects import Boxer
from liftgpu.specialise.library import sequences


def entries(body: Block) -> dict[Op, Op]:
    """Find the `py.enter` of each inner loop."""
    pairs = itertools.pairwise(op for op in body.walk() if op.kind in ("py.enter", *LOOPS))
    return {loop: entry for entry, loop in pairs if entry.kind == "py.enter"}


def past_the_test(block: Block, loop: Label) -> Iterator[Op]:
    """Yield operations that show a `while` loop to have begun another iteration."""
    again = (k for k, op in enumerate(block.ops) if Block((), (op,)).jumps_to(loop))
    for op in block.ops[: max(again, default=-1) + 1]:
        if op.kind in ("py.setitem", "py.setattr", *LOOPS) or op.attribute is loop:
            yield op
        for body in op.bodies:
            yield from past_the_test(body, loop)


def _read_outcomes(frame: Frame, site: int) -> Outcomes | None:
    return frame.offloads.get(site)


def outcomes_of(ctx: Specialiser, loop: Op) -> Outcomes | None:
    """Return None if the loop is not to be offloaded. Either is part of the signature."""
    ctx.inputs.get(_read_outcomes, FRAME, loop.attribute.site, "")
    return _read_outcomes(ctx.inputs.frame, loop.attribute.site)


def offload(
    ctx: Specialiser,
    loop: Op,
    iterable: AbstractValue | None,
    variables: Mapping[str, AbstractValue | None],
    outcomes: Outcomes,
) -> list[AbstractValue]:
    """Return its carried variables afterwards. Those that no step changes are given as None."""
    given = {name: value for name, value in variables.items() if value}
    boxer, carried = Boxer(ctx, is_kept=True), tuple(x.name for x in loop.carried)
    objects = [*map(boxer.box, given.values())]
    objects += [_iterable(ctx, boxer, iterable)] if iterable else []
    for array in (*boxer.arrays, *ctx.inputs.arrays):
        ctx.change(array)
    ctx.builder.forget_loads()
    results = [(Value(Type.BOOL), Value(NUMBERS[kind], name)) for name, kind in outcomes]
    unchanging = tuple(name for name in variables if name not in given)
    attribute = Offload(loop.attribute.site, tuple(given), unchanging, carried, outcomes)
    ctx.builder.emit("offload", objects, itertools.chain(*results), attribute)

    def cases(variable: str) -> Iterator[tuple[Value, AbstractValue]]:
        for (name, kind), (is_assigned, value) in zip(outcomes, results, strict=True):
            if name == variable:
                yield is_assigned, abstract.number(kind, value)
        yield TRUE, given[variable]

    return [abstract.choose(ctx.builder, list(cases(name))) for name in carried]


def _iterable(ctx: Specialiser, boxer: Boxer, value: AbstractValue) -> Value:
    """Nothing of the user's runs in making an iterator of the object."""
    match shape := value.shape:
        case abstract.Stream(alloc_site=abstract.AllocSite()) if shape.how in _MAKERS:
            sequences.use_up(ctx, shape.alloc_site)
            parts = [_iterable(ctx, boxer, x) for x in abstract.parts(value)]
            return ctx.builder.emit("make", parts, [Value(Type.OBJECT)], _MAKERS[shape.how]).result
        case abstract.Packed(source, kind) if kind in (list, tuple):
            ctx.inputs.claim(source, LENGTH, None)
        case abstract.Packed() | abstract.Choice() if not _are_views(shape):
            raise Unsupported(f"a loop over {shape.describe()}")
    return boxer.box(value)


def _are_views(shape: abstract.AbstractType) -> bool:
    return all(isinstance(x, abstract.View) for x in abstract.options(shape))


def _zip(strict: bool, *iterables: Sequence[Any]) -> Iterator[Any]:
    if strict and len({length_of(iter(x)) for x in iterables}) > 1:
        raise ValueError
    return zip(*iterables, strict=False)


_MAKERS: dict[Any, Callable[..., Any]] = {
    enumerate: enumerate,
    reversed: reversed,
    itertools.product: itertools.product,
    zip: _zip,
}
