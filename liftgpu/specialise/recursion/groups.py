"""Typing the helpers that call each other, each once for all its calls, to a fixed point.

A *group* starts at a call to a recursive helper. A helper on the way back to that one is inlined as
usual, and joins the group only if it has a recursion of its own too. Any other recursive helper
that they call starts a group of its own, whose loop then lies within theirs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Label, Value, integer
from liftgpu.ir.types import Type
from liftgpu.specialise.core.abstract import AbstractValue, Closure, Helper
from liftgpu.specialise.core.paths import MAX_ROUNDS, Luggage, PathEnds, Redo, Target
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.recursion.continuations import Procedure
from liftgpu.specialise.recursion.depth import Nesting, read_headroom
from liftgpu.specialise.recursion.junctions import Junction
from liftgpu.specialise.recursion.lowering import Limits, lower
from liftgpu.specialise.recursion.transit import Transit

# Elements in an array of the stack: where every thread has one, and where there is one thread.
_MOST_ELEMENTS = {False: 1 << 20, True: 1 << 24}
_RESULT = "result"

# Specialises the body of a function, given that function and the values of its parameters.
Inliner = Callable[[AbstractValue, Sequence[AbstractValue]], AbstractValue]


class Recursions:
    """The groups that one walk is within."""

    def __init__(self, ctx: Specialiser) -> None:
        self._ctx = ctx
        self._open: list[_Group] = []

    def call(
        self,
        function: AbstractValue,
        values: Sequence[AbstractValue],
        nesting: Nesting,
        inline: Inliner,
    ) -> AbstractValue:
        """`nesting` counts all calls up to this one, which `inline` would make."""
        ctx = self._ctx
        if ctx.on_host:
            raise Unsupported(f"the recursion in {function.shape.describe()}, between its loops")
        for k, group in enumerate(self._open):
            if member := group.find(function):
                if inner := self._open[k + 1 :]:
                    ctx.assumptions.need(*(("joins", x.members[0].shape.code) for x in inner))
                return group.call(member, [function, *values], nesting)
        shape = function.shape
        assert isinstance(shape, Helper | Closure)
        if self._open and ("joins", shape.code) in ctx.assumptions:
            group = self._open[-1]
            return group.call(group.add(shape, nesting, inline), [function, *values], nesting)
        return self._start(shape, [function, *values], nesting, inline)

    def _start(
        self,
        shape: Helper | Closure,
        values: Sequence[AbstractValue],
        nesting: Nesting,
        inline: Inliner,
    ) -> AbstractValue:
        ctx, origin = self._ctx, self._ctx.origin

        def run(end: Target) -> None:
            ctx.origin = origin, "recursion"
            group = _Group(ctx, values, self._open[-1] if self._open else None)
            group.add(shape, nesting, inline)
            self._open.append(group)
            try:
                result = group.run(values)
            finally:
                self._open.pop()
            ctx.paths.jump(end, [result])

        for _ in range(MAX_ROUNDS):
            ctx.origin = origin
            with contextlib.suppress(Redo):
                return ctx.paths.scope(run)[0]
        raise Unsupported("a recursion that passes on lists or arrays in too many forms")


@dataclass(eq=False)
class _Member:
    shape: Helper | Closure
    nesting: Nesting  # at its first call
    inline: Inliner
    arguments: Junction  # the function comes first, for the sake of a closure's cells
    results: Junction
    label: Label = field(default_factory=Label)
    level: Value = field(default_factory=lambda: Value(Type.I64))


def _read_identity(function: Any, _: None) -> int:
    return id(function)


class _Group:
    """All of the path's state at its start passes through its calls too, both ways."""

    def __init__(
        self, ctx: Specialiser, given: Sequence[AbstractValue], outer: _Group | None
    ) -> None:
        self._ctx = ctx
        self._origin = ctx.origin
        self._start = ctx.now()
        self._transit = Transit(ctx)
        self._keys = list(ctx.paths.state)
        at_hand = (*given, *ctx.paths.state.values())
        self._older = {*ctx.inputs.params, *(leaf for x in at_hand for leaf in x.leaves)}
        self._marks = dict(ctx.paths.marks)  # as far as they hold throughout
        self._changed: set[Hashable] = set()  # what is older, and may change in any call
        self._step = Nesting(1)  # the longest chain from a member to its call of one
        (self._bound,) = ctx.inputs.get(read_headroom, FRAME, None, "headroom").leaves
        self._headroom = outer.headroom() if outer else self._bound
        self.members: list[_Member] = []
        self._current: _Member  # whose body is being walked

    def headroom(self) -> Value:
        """Return the frames that are left at the present level."""
        apply = self._ctx.builder.apply
        used = apply("mul", self._current.level, integer(self._step.frames))
        return apply("sub", self._headroom, used)

    def add(self, shape: Helper | Closure, nesting: Nesting, inline: Inliner) -> _Member:
        junctions = Junction(self._older), Junction(self._older)
        self.members.append(_Member(shape, nesting, inline, *junctions))
        return self.members[-1]

    def find(self, function: AbstractValue) -> _Member | None:
        """A helper is another input wherever it is read, so the kernel checks its identity."""
        shape, inputs = function.shape, self._ctx.inputs
        for member in self.members:
            if member.shape == shape:
                return member
            if not (isinstance(shape, Helper) and isinstance(member.shape, Helper)):
                continue
            if replace(shape, source=member.shape.source) == member.shape:
                sources = shape.source, member.shape.source
                if inputs.arguments.values[sources[0]] is inputs.arguments.values[sources[1]]:
                    ids = (inputs.get(_read_identity, x, None, "id").leaves[0] for x in sources)
                    self._ctx.builder.check(self._ctx.builder.apply("eq", *ids))
                    return member
        return None

    def run(self, values: Sequence[AbstractValue]) -> AbstractValue:
        """Emit the call from outside, and return its result."""
        ctx, first = self._ctx, self.members[0]
        luggage = self._leave(dict(enumerate(values)), is_kept=True)
        first.arguments.send(luggage)
        procedures = self._settle()
        if not first.results.is_reached:
            raise Raises
        levels, bound = (self._step.repeats(ctx.builder, x) for x in (self._headroom, self._bound))
        limits = Limits(levels, bound, _MOST_ELEMENTS[ctx.context.in_order])
        results = lower(ctx.builder, procedures, first.arguments.send(luggage), limits)
        self._assume_effects()
        return self._unpack(first.results.receive(results))[_RESULT]

    def _settle(self) -> list[Procedure]:
        ctx = self._ctx
        outer, ctx.loop_start = ctx.loop_start, ctx.now()
        try:
            for _ in range(MAX_ROUNDS):
                before = self._knowledge()
                procedures = [self._procedure(member) for member in self.members]  # which may grow
                if self._knowledge() == before:
                    return procedures
        finally:
            ctx.loop_start = outer
        raise Unsupported(
            f"the recursion in `{self.members[0].shape.code.co_name}`, "
            "whose arguments or results have another type at each level"
        )

    def _knowledge(self) -> object:
        junctions = [(x.arguments.changes, x.results.changes) for x in self.members]
        return junctions, dict(self._marks), set(self._changed), self._step

    def _procedure(self, member: _Member) -> Procedure:
        ctx, self._current = self._ctx, member
        params = member.arguments.fresh()

        def body() -> None:
            ctx.origin = self._origin, self.members.index(member)
            function, *values = self._arrive(member.arguments.receive(params)).values()
            result = member.inline(function, values)
            ctx.origin = self._origin, self.members.index(member), _RESULT
            passed = self._send(member.results, {_RESULT: result}, is_kept=False)
            ctx.builder.emit("jump", passed, attribute=member.label)
            raise PathEnds

        block = ctx.paths.block(body, [member.level, *params])
        return Procedure(member.label, block, [x.type for x in member.results.fresh()])

    def call(
        self, callee: _Member, values: Sequence[AbstractValue], nesting: Nesting
    ) -> AbstractValue:
        """Emit a call from one member to another, and return its result."""
        self._step = self._step.covering(nesting.since(self._current.nesting))
        function = AbstractValue(callee.shape, values[0].leaves)
        passed = self._send(callee.arguments, dict(enumerate([function, *values[1:]])), True)
        results = callee.results.fresh()
        self._ctx.builder.emit("call", passed, results, callee.label)
        if not callee.results.is_reached:  # as far as is known yet, it never returns
            raise Raises
        return self._arrive(callee.results.receive(results))[_RESULT]

    # What a call or a return does to the walk

    def _send(self, junction: Junction, objects: Luggage, is_kept: bool) -> list[Value]:
        passed = junction.send(self._leave(objects, is_kept))
        self._transit.watch_lengths({key: junction.shape(key) for key in objects})
        return passed

    def _leave(self, objects: Luggage, is_kept: bool) -> Luggage:
        """Return the objects with the state, and note the effects of the path that ends here."""
        ctx = self._ctx
        moved = self._transit.send({**objects, **self._state()}, is_kept)
        self._marks = {key: x and ctx.paths.marks.get(key, x) for key, x in self._marks.items()}
        recent = (key for key, time in ctx.changed.items() if time > self._start)
        self._changed.update(key for key in recent if not self._transit.is_own(key))
        return {**moved, **{k: x for k, x in self._state().items() if self._transit.is_own(k)}}

    def _state(self) -> Luggage:
        return {key: self._ctx.paths.state[key] for key in self._keys}

    def _arrive(self, luggage: Luggage) -> Luggage:
        """Take the state from it, and return the objects, which are then the receiver's own."""
        self._assume_effects()
        self._unpack(luggage)
        return self._unpack(self._transit.receive(luggage))

    def _assume_effects(self) -> None:
        """Whatever any call may do has now been done."""
        ctx = self._ctx
        ctx.builder.forget_loads()
        ctx.paths.marks.update(self._marks)
        ctx.changed.update(dict.fromkeys(self._changed, ctx.now()))

    def _unpack(self, luggage: Luggage) -> Luggage:
        self._ctx.paths.state.update({key: luggage[key] for key in self._keys})
        return {key: value for key, value in luggage.items() if key not in self._keys}
