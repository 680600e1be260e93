"""Control flow over objects during specialisation: branches, merges and loops to a fixed point."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder, with_operands
from liftgpu.ir.model import Block, Const, Label, Op, Value
from liftgpu.passes import shapes
from liftgpu.passes.scalars import Raises
from liftgpu.passes.shapes import Object, Shape

# A carried variable whose shape still grows after this many rounds nests without end.
MAX_ROUNDS = 16


class PathEnds(Exception):
    """The current block has its terminator, so what follows in the source is not reached."""


@dataclass(eq=False)
class Target:
    """A label, with the objects of each jump to it so far."""

    label: Label = field(default_factory=Label)
    arrivals: dict[Op, Sequence[Object]] = field(default_factory=dict)

    def shapes(self, start: Iterable[Sequence[Shape]] = ()) -> list[Shape]:
        ways = [*start, *([x.shape for x in objects] for objects in self.arrivals.values())]
        return [shapes.join(column) for column in zip(*ways, strict=True)]

    def leaves(self, merged: Sequence[Shape]) -> dict[Op, list[Value]]:
        return {jump: leaves(objects, merged) for jump, objects in self.arrivals.items()}


@dataclass(frozen=True)
class Iteration:
    """A loop's body, specialised for carried objects of shapes that it does not outgrow."""

    target: Target
    body: Block
    shapes: list[Shape]


def leaves(objects: Sequence[Object], merged: Sequence[Shape]) -> list[Value]:
    pairs = zip(objects, merged, strict=True)
    return [leaf for x, shape in pairs for leaf in shapes.filled(shapes.widen(x, shape), shape)]


def fresh(merged: Sequence[Shape], names: Sequence[str]) -> list[Value]:
    pairs = zip(merged, names, strict=True)
    return [Value(type, name) for shape, name in pairs for type in shapes.slots(shape)]


def _confine(body: Block, leaving: Iterable[Shape]) -> None:
    """A local array has one place in memory, so it must not outlive the block that makes it."""
    arrays = {array for shape in leaving for array in shapes.local_arrays(shape)}
    if arrays and any(op.kind == "allocate" and op.attribute in arrays for op in body.walk()):
        raise Unsupported("a list or an array that outlives the branch or iteration that made it")


class Paths:
    """Every function that is passed in must end its path, by raising `PathEnds` or `Raises`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def block(self, fill: Callable[[], object], params: Iterable[Value] = ()) -> Block:
        def run() -> None:
            try:
                with contextlib.suppress(PathEnds):
                    fill()
            except Raises:
                self.builder.emit("fault")

        return self.builder.block(run, params)

    def jump(self, target: Target, objects: Sequence[Object]) -> NoReturn:
        target.arrivals[self.builder.emit("jump", attribute=target.label)] = objects
        raise PathEnds

    def branch(
        self, condition: Value, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> NoReturn:
        if isinstance(condition, Const):
            (then if condition.value else otherwise)()
        else:
            self.builder.emit("if", [condition], bodies=[self.block(then), self.block(otherwise)])
        raise PathEnds

    def scope(self, fill: Callable[[Target], object]) -> list[Object]:
        """The objects that `fill` passes to the target, merged."""
        target = Target()
        body = self.block(partial(fill, target))
        merged = target.shapes()
        if list(target.arrivals) != [body.ops[-1]]:
            _confine(body, merged)
        values = self.builder.scope(target.label, body, target.leaves(merged))
        if not target.arrivals:
            raise PathEnds
        return shapes.unpack(merged, values)

    def switch(
        self, cases: Sequence[tuple[Value, Object]], action: Callable[[Object], Sequence[Object]]
    ) -> Sequence[Object]:
        """Take the action in a branch for each case, and merge the results."""

        def select(rest: Sequence[tuple[Value, Object]], target: Target) -> None:
            (flag, value), *others = rest

            def act() -> None:
                self.jump(target, action(value))

            self.branch(flag, act, partial(select, others, target)) if others else act()

        return self.scope(partial(select, cases)) if len(cases) > 1 else action(cases[0][1])

    def iteration(
        self,
        site: int | None,
        start: Sequence[Shape],
        names: Sequence[str],
        fill: Callable[[Target, list[Object]], object],
    ) -> Iteration:
        merged = list(start)
        for _ in range(MAX_ROUNDS):
            target, params = Target(Label(site)), fresh(merged, names)
            self.builder.forget_loads()
            body = self.block(partial(fill, target, shapes.unpack(merged, params)), params)
            _confine(body, target.shapes())
            if (wider := target.shapes([merged])) == merged:
                return Iteration(target, with_operands(body, target.leaves(merged)), merged)
            merged = wider
        raise Unsupported("a variable whose type grows with every iteration")
