"""Loops over ranges, and `while` loops, typed to a fixed point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from liftgpu.ir.builder import constant
from liftgpu.ir.core import LOOPS, Block, Label, Value, integer
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import NOTHING, AbstractType, AbstractValue, Choice, Number
from liftgpu.specialise.core.paths import Iteration, PathEnds, Target, fresh, leaves
from liftgpu.specialise.core.specialiser import Specialiser

# Given the index, the target that starts the next iteration, and the carried objects.
Body = Callable[[Value, Target, Sequence[AbstractValue]], object]


@dataclass(frozen=True)
class Heading:
    """What the source says of a loop."""

    label: Label = field(default_factory=Label)  # of which each of its copies gets a copy
    index: str = "k"
    names: Sequence[str] = ()
    is_sequential: bool = False  # it is the user's, and each iteration needs the one before
    reads_item: bool = True


def up_to(extent: Value) -> tuple[Value, ...]:
    return integer(0), extent, integer(1)


def each(
    ctx: Specialiser, extents: Sequence[Value], fill: Callable[..., object], *indices: Value
) -> None:
    """A nest of loops that carry nothing."""
    if len(indices) == len(extents):
        fill(*indices)
        return

    def body(index: Value, target: Target, _: object) -> None:
        each(ctx, extents, fill, *indices, index)
        ctx.paths.jump(target, [])

    heading = Heading(Label(joined=ctx.is_program and bool(indices)))
    repeat(ctx, up_to(extents[len(indices)]), [], heading, body)


def fold(
    ctx: Specialiser,
    span: Sequence[Value],
    inits: Sequence[AbstractValue],
    step: Callable[[Value, Sequence[AbstractValue]], Sequence[AbstractValue]],
) -> Sequence[AbstractValue]:
    """A loop with no exit. From its index and the carried objects, `step` gives the next ones."""

    def body(index: Value, target: Target, carried: Sequence[AbstractValue]) -> None:
        ctx.paths.jump(target, step(index, carried))

    return repeat(ctx, span, inits, Heading(), body)


def either(
    ctx: Specialiser,
    condition: Value,
    then: Callable[[], AbstractValue],
    otherwise: Callable[[], AbstractValue],
) -> AbstractValue:
    """A conditional expression."""

    def arm(make: Callable[[], AbstractValue], end: Target) -> None:
        ctx.paths.jump(end, [make()])

    return ctx.paths.scope(
        lambda end: ctx.paths.branch(
            condition, partial(arm, then, end), partial(arm, otherwise, end)
        )
    )[0]


def repeat(
    ctx: Specialiser,
    span: Sequence[Value],
    inits: Sequence[AbstractValue],
    heading: Heading,
    body: Body,
) -> Sequence[AbstractValue]:
    """`span` is the start, stop and step of a `for` loop, and empty for any other."""
    outer, ctx.on_host = ctx.on_host, ctx.on_host and heading.is_sequential
    try:
        return _repeat(ctx, span, inits, heading, body, peel=True)
    finally:
        ctx.on_host = outer


def _repeat(
    ctx: Specialiser,
    span: Sequence[Value],
    inits: Sequence[AbstractValue],
    heading: Heading,
    body: Body,
    peel: bool,
) -> Sequence[AbstractValue]:
    index, origin, marks = Value(Type.I64, heading.index), ctx.origin, ctx.paths.marks
    fill, start, known = partial(_deeper, ctx, body, index), ctx.now(), len(ctx.consulted)
    loop = ctx.paths.iteration(heading.label, [x.shape for x in inits], heading.names, fill)
    read, ctx.consulted[known:] = dict.fromkeys(ctx.consulted[known:]), []
    for shape in read:
        if isinstance(shape, abstract.Lazy | abstract.Window) and shape.alloc_site.time < start:
            ctx.consult(AbstractValue(shape), repeatedly=False)
    ctx.origin = origin
    if peel and ctx.depth and _settles(loop):
        ctx.paths.marks = marks
        return _peeled(ctx, span, inits, heading, body)
    settled = list(map(_settled, inits, loop.shapes))
    if settled != list(inits) and not (ctx.depth or ctx.context.in_order or ctx.provisional):
        ctx.provisional = True
        return _repeat(ctx, span, settled, heading, body, peel=True)
    block = Block((*([index] if span else []), *loop.body.params), loop.body.ops)
    results = fresh(loop.shapes, heading.names) if span else []
    operands = [*span, *leaves([*inits, *map(ctx.paths.state.__getitem__, loop.keys)], loop.shapes)]
    ctx.builder.emit("for" if span else "loop", operands, results, loop.target.label, [block])
    if not span:
        raise PathEnds
    return ctx.paths.resume(ctx.paths.state, loop.keys, abstract.unpack(loop.shapes, results))


def _deeper(
    ctx: Specialiser, body: Body, index: Value, target: Target, carried: Sequence[AbstractValue]
) -> None:
    if not ctx.depth:
        ctx.begin_round()
    ctx.depth += 1
    try:
        body(index, target, carried)
    finally:
        ctx.depth -= 1


def _peeled(
    ctx: Specialiser,
    span: Sequence[Value],
    inits: Sequence[AbstractValue],
    heading: Heading,
    body: Body,
) -> Sequence[AbstractValue]:
    """Run the first iteration apart, so that a sum from `0` is a float in all the others."""
    apply, origin = ctx.builder.apply, ctx.origin

    def run() -> Sequence[AbstractValue]:
        first = span[0] if span else integer(0)
        carried = ctx.paths.scope(lambda target: _deeper(ctx, body, first, target, inits))
        rest = [apply("add", span[0], span[2]), *span[1:]] if span else []
        ctx.origin = origin
        return _repeat(ctx, rest, carried, heading, body, peel=False)

    if not span:
        return run()
    start, stop, step = span
    rising = apply("lt", integer(0), step)
    entered = apply("select", rising, apply("lt", start, stop), apply("lt", stop, start))
    jump = ctx.paths.jump
    return ctx.paths.scope(
        lambda end: ctx.paths.branch(entered, lambda: jump(end, run()), lambda: jump(end, inits))
    )


def _settled(start: AbstractValue, carried: AbstractType) -> AbstractValue:
    """A stand-in for the start of a variable that the loop gives one other class of number."""
    match [option for option in abstract.options(carried) if option != start.shape]:
        case [Number(kind) as shape] if start.shape != NOTHING:
            return AbstractValue(shape, (constant(0, NUMBERS[kind]),))
    return start


def _settles(loop: Iteration) -> bool:
    """Whether an innermost loop needs fewer machine types after its first iteration."""

    def types(found: Sequence[AbstractType]) -> int:
        return sum(max(len(x.number_types) - 1, 0) for x in found if isinstance(x, Choice))

    innermost = not any(op.kind in LOOPS for op in loop.body.walk())
    return (
        innermost
        and bool(loop.target.arrivals)
        and types(loop.target.shapes()) < types(loop.shapes)
    )
