"""Loops over ranges, and `while` loops, typed to a fixed point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from liftgpu.ir.builder import constant
from liftgpu.ir.core import LOOPS, Block, Label, Value, integer
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.paths import Iteration, PathEnds, Target, fresh, leaves
from liftgpu.specialise.core.shapes import NOTHING, Choice, Number, Object, Shape
from liftgpu.specialise.core.walk import Walk

# Given the index, the target that starts the next iteration, and the carried objects.
Body = Callable[[Value, Target, Sequence[Object]], object]


@dataclass(frozen=True)
class Heading:
    """What the source says of a loop."""

    label: Label = field(default_factory=Label)  # of which each of its copies gets a copy
    index: str = "k"
    names: Sequence[str] = ()


def up_to(extent: Value) -> tuple[Value, ...]:
    return integer(0), extent, integer(1)


def each(m: Walk, extents: Sequence[Value], fill: Callable[..., object], *indices: Value) -> None:
    """A nest of loops that carry nothing."""
    if len(indices) == len(extents):
        fill(*indices)
        return

    def body(index: Value, target: Target, _: object) -> None:
        each(m, extents, fill, *indices, index)
        m.paths.jump(target, [])

    repeat(m, up_to(extents[len(indices)]), [], Heading(), body)


def fold(
    m: Walk,
    span: Sequence[Value],
    inits: Sequence[Object],
    step: Callable[[Value, Sequence[Object]], Sequence[Object]],
) -> Sequence[Object]:
    """A loop with no exit. From its index and the carried objects, `step` gives the next ones."""

    def body(index: Value, target: Target, carried: Sequence[Object]) -> None:
        m.paths.jump(target, step(index, carried))

    return repeat(m, span, inits, Heading(), body)


def either(
    m: Walk, condition: Value, then: Callable[[], Object], otherwise: Callable[[], Object]
) -> Object:
    """A conditional expression."""

    def arm(make: Callable[[], Object], end: Target) -> None:
        m.paths.jump(end, [make()])

    return m.paths.scope(
        lambda end: m.paths.branch(condition, partial(arm, then, end), partial(arm, otherwise, end))
    )[0]


def repeat(
    m: Walk,
    span: Sequence[Value],
    inits: Sequence[Object],
    heading: Heading,
    body: Body,
    peel: bool = True,
) -> Sequence[Object]:
    """`span` is the start, stop and step of a `for` loop, and empty for any other."""
    index, origin, marks = Value(Type.I64, heading.index), m.origin, m.paths.marks
    fill, start, known = partial(_deeper, m, body, index), m.now(), len(m.consulted)
    loop = m.paths.iteration(heading.label, [x.shape for x in inits], heading.names, fill)
    read, m.consulted[known:] = dict.fromkeys(m.consulted[known:]), []
    for shape in read:
        if isinstance(shape, shapes.Lazy | shapes.Window) and shape.birth.time < start:
            m.consult(Object(shape), repeatedly=False)
    m.origin = origin
    if peel and m.depth and _settles(loop):
        m.paths.marks = marks
        return _peeled(m, span, inits, heading, body)
    settled = list(map(_settled, inits, loop.shapes))
    if settled != list(inits) and not (m.depth or m.context.in_order or m.provisional):
        m.provisional = True
        return repeat(m, span, settled, heading, body)
    block = Block((*[index] * bool(span), *loop.body.params), loop.body.ops)
    results = fresh(loop.shapes, heading.names) if span else []
    operands = [*span, *leaves([*inits, *map(m.paths.state.__getitem__, loop.keys)], loop.shapes)]
    m.builder.emit("for" if span else "loop", operands, results, loop.target.label, [block])
    if not span:
        raise PathEnds
    return m.paths.resume(m.paths.state, loop.keys, shapes.unpack(loop.shapes, results))


def _deeper(m: Walk, body: Body, index: Value, target: Target, carried: Sequence[Object]) -> None:
    if not m.depth:
        m.begin_round()
    m.depth += 1
    try:
        body(index, target, carried)
    finally:
        m.depth -= 1


def _peeled(
    m: Walk, span: Sequence[Value], inits: Sequence[Object], heading: Heading, body: Body
) -> Sequence[Object]:
    """Run the first iteration apart, so that a sum from `0` is a float in all the others."""
    apply, origin = m.builder.apply, m.origin

    def run() -> Sequence[Object]:
        first = span[0] if span else integer(0)
        carried = m.paths.scope(lambda target: _deeper(m, body, first, target, inits))
        rest = [apply("add", span[0], span[2]), *span[1:]] if span else []
        m.origin = origin
        return repeat(m, rest, carried, heading, body, peel=False)

    if not span:
        return run()
    start, stop, step = span
    rising = apply("lt", integer(0), step)
    entered = apply("select", rising, apply("lt", start, stop), apply("lt", stop, start))
    jump = m.paths.jump
    return m.paths.scope(
        lambda end: m.paths.branch(entered, lambda: jump(end, run()), lambda: jump(end, inits))
    )


def _settled(start: Object, carried: Shape) -> Object:
    """A stand-in for the start of a variable that the loop gives one other class of number."""
    match [option for option in shapes.options(carried) if option != start.shape]:
        case [Number(kind) as shape] if start.shape != NOTHING:
            return Object(shape, (constant(0, NUMBERS[kind]),))
    return start


def _settles(loop: Iteration) -> bool:
    """Whether an innermost loop needs fewer machine types after its first iteration."""

    def types(found: Sequence[Shape]) -> int:
        return sum(max(len(x.number_types) - 1, 0) for x in found if isinstance(x, Choice))

    innermost = not any(op.kind in LOOPS for op in loop.body.walk())
    return (
        innermost
        and bool(loop.target.arrivals)
        and types(loop.target.shapes()) < types(loop.shapes)
    )
