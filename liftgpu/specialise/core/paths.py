"""Control flow over objects during specialisation: branches, merges and loops to a fixed point.

A path also has a *state*, for what changes without being a variable of the lifted code, such as
the length of a list. Jumps carry it along with their own objects. And it has *marks*, facts
that hold after a merge only if no path that knows of them has cleared them.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NoReturn, Protocol

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder, complete
from liftgpu.ir.core import Block, Const, Label, Op, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue
from liftgpu.specialise.core.scalars import Raises

# A carried variable whose shape still grows after this many rounds nests without end.
MAX_ROUNDS = 16


class PathEnds(Exception):
    """The current block has its terminator, so what follows in the source is not reached."""


class Redo(Exception):
    """A scope has to be specialised again, with a new hoister. What came before it stands."""


# The objects at a jump: its own by their positions, and the state's by their keys.
Luggage = Mapping[Hashable, AbstractValue]


class EscapeHoister(Protocol):
    """Sees to it that no object outlives the block that has its memory."""

    def carry(self, luggage: Luggage) -> Luggage:
        """At each jump. Returns the objects that it has replaced."""

    def can_keep(self, key: Hashable, value: AbstractValue) -> bool:
        """Whether this part of the state can outlive the block."""

    def inspect(self, luggage: Luggage) -> None:
        """Of each jump, once it is clear that the block ends there. May raise `Redo`."""


@dataclass(eq=False)
class Target:
    """A label, with the objects and the state of each jump to it so far."""

    hoister: EscapeHoister
    label: Label = field(default_factory=Label)
    arrivals: dict[Op, Sequence[AbstractValue]] = field(default_factory=dict)
    states: dict[Op, Luggage] = field(default_factory=dict)
    marks: dict[Hashable, bool] = field(default_factory=dict)

    def can_keep(self, key: Hashable) -> bool:
        return all(self.hoister.can_keep(key, state[key]) for state in self.states.values())

    def inspect(self, keys: Iterable[Hashable]) -> None:
        for jump, objects in self.arrivals.items():
            state = {key: self.states[jump][key] for key in keys}
            self.hoister.inspect({**dict(enumerate(objects)), **state})

    def include(self, keys: Sequence[Hashable]) -> None:
        for jump, state in self.states.items():
            self.arrivals[jump] = [*self.arrivals[jump], *map(state.__getitem__, keys)]

    def shapes(self, start: Iterable[Sequence[AbstractType]] = ()) -> list[AbstractType]:
        ways = [*start, *([x.shape for x in objects] for objects in self.arrivals.values())]
        return [abstract.join(column) for column in zip(*ways, strict=True)]

    def leaves(self, merged: Sequence[AbstractType]) -> dict[Op, list[Value]]:
        return {jump: leaves(objects, merged) for jump, objects in self.arrivals.items()}


@dataclass(frozen=True)
class Iteration:
    """A loop's body, specialised for carried objects of shapes that it does not outgrow."""

    target: Target
    body: Block
    shapes: list[AbstractType]
    keys: list[Hashable]  # of the state that is carried, after the loop's own objects


def leaves(objects: Sequence[AbstractValue], merged: Sequence[AbstractType]) -> list[Value]:
    pairs = zip(objects, merged, strict=True)
    return [leaf for x, shape in pairs for leaf in abstract.filled(abstract.widen(x, shape), shape)]


def fresh(merged: Sequence[AbstractType], names: Sequence[str]) -> list[Value]:
    pairs = zip(merged, itertools.chain(names, itertools.repeat("")), strict=False)
    return [Value(type, name) for shape, name in pairs for type in shape.leaf_types()]


class Paths:
    """Every function that is passed in must end its path, by raising `PathEnds` or `Raises`."""

    def __init__(self, builder: Builder, hoister: Callable[[bool], EscapeHoister]) -> None:
        """`hoister` is told whether it is for a loop."""
        self.builder = builder
        self.state: dict[Hashable, AbstractValue] = {}  # no key is an int
        self.marks: dict[Hashable, bool] = {}
        self._hoister = hoister

    def block(self, fill: Callable[[], object], params: Iterable[Value] = ()) -> Block:
        def run() -> None:
            try:
                with contextlib.suppress(PathEnds):
                    fill()
            except Raises:
                self.builder.emit("fault")

        outer = self.state, self.marks
        self.state, self.marks = dict(self.state), dict(self.marks)
        try:
            return self.builder.block(run, params)
        finally:
            self.state, self.marks = outer

    def jump(self, target: Target, objects: Sequence[AbstractValue]) -> NoReturn:
        moved = {**target.hoister.carry({**dict(enumerate(objects)), **self.state})}
        jump = self.builder.emit("jump", attribute=target.label)
        target.arrivals[jump] = [moved.pop(k, x) for k, x in enumerate(objects)]
        target.states[jump] = self.state | moved
        target.marks |= {key: x and target.marks.get(key, x) for key, x in self.marks.items()}
        raise PathEnds

    def branch(
        self, condition: Value, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> NoReturn:
        if isinstance(condition, Const):
            (then if condition.value else otherwise)()
        else:
            self.builder.emit("if", [condition], bodies=[self.block(then), self.block(otherwise)])
        raise PathEnds

    def when(self, condition: Value, action: Callable[[], object]) -> None:
        def arm(taken: bool, end: Target) -> None:
            if taken:
                action()
            self.jump(end, [])

        self.scope(
            lambda end: self.branch(condition, partial(arm, True, end), partial(arm, False, end))
        )

    def scope(self, fill: Callable[[Target], object]) -> list[AbstractValue]:
        """The objects that `fill` passes to the target, merged."""
        for _ in range(MAX_ROUNDS):
            target = Target(self._hoister(False))
            body = self.block(partial(fill, target))
            first, *others = target.states.values() or [{}]
            kept = {key: x for key, x in first.items() if all(key in state for state in others)}
            with contextlib.suppress(Redo):
                if list(target.arrivals) != [body.ops[-1]]:
                    kept = {key: x for key, x in kept.items() if target.can_keep(key)}
                    target.inspect(kept)
                break
        else:
            raise Unsupported("an object whose arrays outlive the branch that made them")
        states = target.states.values()
        keys = [key for key in kept if any(x[key] is not self.state.get(key) for x in states)]
        target.include(keys)
        merged = target.shapes()
        values = self.builder.scope(target.label, body, target.leaves(merged))
        if not target.arrivals:
            raise PathEnds
        self.marks = target.marks
        return self.resume(kept, keys, abstract.unpack(merged, values))

    def resume(
        self, state: Luggage, keys: Sequence[Hashable], objects: Sequence[AbstractValue]
    ) -> list[AbstractValue]:
        """Take this state, with the last of the objects for these keys, and return the others."""
        own = len(objects) - len(keys)
        self.state = {**state, **dict(zip(keys, objects[own:], strict=True))}
        return list(objects[:own])

    def switch(
        self,
        cases: Sequence[tuple[Value, AbstractValue]],
        action: Callable[[AbstractValue], Sequence[AbstractValue]],
    ) -> Sequence[AbstractValue]:
        """Take the action in a branch for each case, and merge the results."""

        def select(rest: Sequence[tuple[Value, AbstractValue]], target: Target) -> None:
            (flag, value), *others = rest

            def act() -> None:
                self.jump(target, action(value))

            self.branch(flag, act, partial(select, others, target)) if others else act()

        return self.scope(partial(select, cases)) if len(cases) > 1 else action(cases[0][1])

    def iteration(
        self,
        label: Label,
        start: Sequence[AbstractType],
        names: Sequence[str],
        fill: Callable[[Target, list[AbstractValue]], object],
    ) -> Iteration:
        merged, hoister, keys = list(start), self._hoister(True), list[Hashable]()
        entry = dict(self.state)

        def run(target: Target, carried: Sequence[AbstractValue]) -> None:
            fill(target, self.resume(entry, keys, carried))

        for _ in range(MAX_ROUNDS):
            target, params = Target(hoister, replace(label)), fresh(merged, names)
            self.builder.forget_loads()
            body = self.block(partial(run, target, abstract.unpack(merged, params)), params)
            target.inspect(entry)
            states, before = target.states.values(), self.marks
            self.marks = {key: x and target.marks.get(key, x) for key, x in before.items()}
            changed = (key for key, x in entry.items() if any(s[key] != x for s in states))
            new = [key for key in changed if key not in keys]
            target.include(keys := keys + new)
            wider = target.shapes([[*merged, *(entry[key].shape for key in new)]])
            if wider == merged and self.marks == before:
                complete(target.leaves(merged))
                return Iteration(target, body, merged, keys)
            merged = wider
        raise Unsupported("a variable whose type grows with every iteration")
