"""Typing the helpers that call each other, each once for all its calls, to a fixed point.

A *group* starts at a call to a recursive helper. A helper on the way back to that one is inlined as
usual, and joins the group only if it has a recursion of its own too. Any other recursive helper
that they call starts a group of its own, whose loop then lies within theirs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from liftgpu.errors import Obstacle, Unsupported
from liftgpu.ir.budget import extend
from liftgpu.ir.core import Label, Value, integer
from liftgpu.ir.types import Type
from liftgpu.specialise.core.abstract import AbstractValue, Closure, Helper
from liftgpu.specialise.core.paths import MAX_ROUNDS, Luggage, PathEnds, Redo, Target
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import packed
from liftgpu.specialise.recursion.continuations import Procedure
from liftgpu.specialise.recursion.depth import Nesting, read_headroom
from liftgpu.specialise.recursion.junctions import Junction
from liftgpu.specialise.recursion.links import Links
from liftgpu.specialise.recursion.lowering import Limits, lower
from liftgpu.specialise.recursion.transit import Transit

# Elements in an array of the stack: where every thread has one, and where there is one thread.
_MOST_ELEMENTS = {False: 1 << 20, True: 1 << 24}
_RESULT = "result"

# Specialises the body of a function, given that function and the values of its parameters.
Inliner = Callable[[AbstractValue, Sequence[AbstractValue]], AbstractValue]


class Call(NamedTuple):
    """A call to a recursive helper."""

    shape: Helper | Closure
    values: Sequence[AbstractValue]  # the function, for the sake of its cells, and its arguments
    temporaries: Container[Hashable]  # the lists and arrays among those that nothing else holds
    nesting: Nesting  # all calls up to this one
    inline: Inliner


class Recursions:
    """The groups that one walk is within."""

    def __init__(self, ctx: Specialiser) -> None:
        self._ctx = ctx
        self._open: list[_Group] = []

    def call(self, call: Call) -> AbstractValue:
        ctx = self._ctx
        if ctx.is_program:  # which leaves a loop that has one to that loop's own site
            raise Unsupported(f"the recursion in {call.shape.describe()}, beside array statements")
        for k, group in enumerate(self._open):
            if member := group.find(call.shape):
                inner = self._open[k + 1 :]
                ctx.assumptions.need(*(("joins", x.members[0].first.shape.code) for x in inner))
                return group.call(member, call)
        if self._open and ("joins", call.shape.code) in ctx.assumptions:
            return self._open[-1].call(self._open[-1].add(call), call)
        # A body is typed several times over, and the analyses then see parts of it twice.
        extend((call.shape.code, "typing"))
        extend((call.shape.code, "planning"))
        origin = ctx.origin
        for _ in range(MAX_ROUNDS):
            ctx.origin = origin
            with contextlib.suppress(Redo):
                return ctx.paths.scope(partial(self._start, call))[0]
        raise Unsupported("a recursion that passes on lists or arrays in too many forms")

    def _start(self, call: Call, end: Target) -> None:
        ctx = self._ctx
        ctx.origin = ctx.origin, "recursion"
        self._open.append(_Group(ctx, call, self._open[-1] if self._open else None))
        try:
            result = self._open[-1].run()
        finally:
            self._open.pop()
        ctx.paths.jump(end, [result])


@dataclass(eq=False)
class _Member:
    first: Call
    arguments: Junction
    results: Junction
    label: Label = field(default_factory=Label)
    level: Value = field(default_factory=lambda: Value(Type.I64))


def _read_identity(function: Any, _: None) -> int:
    return id(function)


class _Group:
    """All of the path's state at its start passes through its calls too, both ways."""

    def __init__(self, ctx: Specialiser, call: Call, outer: _Group | None) -> None:
        self._ctx = ctx
        self._origin = ctx.origin
        self._start = ctx.now()
        self._transit = Transit(ctx)
        self._links = Links(ctx)
        packed.forget_replacements(ctx)
        self._keys = list(ctx.paths.state)
        at_hand = (*call.values, *ctx.paths.state.values())
        self._older = {*ctx.inputs.params, *(leaf for x in at_hand for leaf in x.leaves)}
        self._marks = dict(ctx.paths.marks)  # as far as they hold throughout
        self._changed: set[Hashable] = set()  # what is older, and may change in any call
        self._step = Nesting(1)  # the longest chain from a member to its call of one
        (self._bound,) = ctx.inputs.get(read_headroom, FRAME, None, "headroom").leaves
        self._headroom = outer.headroom() if outer else self._bound
        self.members: list[_Member] = []
        self._current = self.add(call)  # whose body is being walked

    def headroom(self) -> Value:
        """Return the frames that are left at the present level."""
        apply = self._ctx.builder.apply
        used = apply("mul", self._current.level, integer(self._step.frames))
        return apply("sub", self._headroom, used)

    def add(self, call: Call) -> _Member:
        self.members.append(_Member(call, Junction(self._older), Junction(self._older)))
        return self.members[-1]

    def find(self, shape: Helper | Closure) -> _Member | None:
        return next((x for x in self.members if self._is_same(shape, x.first.shape)), None)

    def _is_same(self, a: Helper | Closure, b: Helper | Closure) -> bool:
        """A helper is another input wherever it is read, so the kernel checks its identity."""
        if a == b or not (isinstance(a, Helper) and isinstance(b, Helper)):
            return a == b
        inputs, builder = self._ctx.inputs, self._ctx.builder
        functions = inputs.arguments.values
        if functions[a.source] is not functions[b.source] or a.semantics != b.semantics:
            return False
        ids = (inputs.get(_read_identity, x.source, None, "id").leaves[0] for x in (a, b))
        builder.check(builder.apply("eq", *ids))
        return True

    def run(self) -> AbstractValue:
        """Emit the call from outside, and return its result."""
        ctx, member = self._ctx, self.members[0]
        luggage = self._leave(dict(enumerate(member.first.values)))
        member.arguments.send(luggage)
        procedures = self._settle()
        if not member.results.is_reached:
            raise Raises
        levels, bound = (self._step.repeats(ctx.builder, x) for x in (self._headroom, self._bound))
        limits = Limits(levels, bound, _MOST_ELEMENTS[ctx.context.in_order])
        results = lower(ctx.builder, procedures, member.arguments.send(luggage), limits)
        self._assume_effects()
        return self._unpack(member.results.receive(results))[_RESULT]

    def _settle(self) -> list[Procedure]:
        ctx = self._ctx
        outer, ctx.loop_start = ctx.loop_start, ctx.now()
        try:
            for _ in range(MAX_ROUNDS):
                before = self._knowledge()
                procedures = [self._procedure(member) for member in self.members]  # which may grow
                if self._knowledge() == before:
                    return procedures
        except Obstacle:
            self._transit.try_copying_back()
            raise
        finally:
            ctx.loop_start = outer
        raise Unsupported(
            f"the recursion in `{self.members[0].first.shape.code.co_name}`, "
            "whose arguments or results have another type at each level"
        )

    def _knowledge(self) -> object:
        junctions = [(x.arguments.changes, x.results.changes) for x in self.members]
        return junctions, dict(self._marks), set(self._changed), self._step

    def _procedure(self, member: _Member) -> Procedure:
        ctx, self._current = self._ctx, member
        params, origin = member.arguments.fresh(), (self._origin, self.members.index(member))

        def body() -> None:
            ctx.origin = origin
            function, *values = self._arrive(member.arguments.receive(params)).values()
            objects: dict[Hashable, AbstractValue] = {
                _RESULT: member.first.inline(function, values)
            }
            for k, value in enumerate(values if self._transit.copies_back else (), 1):
                objects[_RESULT, k] = value if self._transit.own_parts(value) else NONE
            ctx.origin = origin, _RESULT
            ctx.builder.emit("jump", self._send(member.results, objects), attribute=member.label)
            raise PathEnds

        block = ctx.paths.block(body, [member.level, *params])
        return Procedure(member.label, block, [x.type for x in member.results.fresh()])

    def call(self, callee: _Member, call: Call) -> AbstractValue:
        """Emit a call from one member to another, and return its result."""
        transit = self._transit
        self._step = self._step.covering(call.nesting.since(self._current.first.nesting))
        function, *values = call.values
        for value in self._state().values():
            transit.freeze(value)
        for value in () if transit.copies_back else values:
            transit.freeze(value, call.temporaries)
        objects = enumerate([replace(function, shape=callee.first.shape), *values])
        passed = self._send(callee.arguments, dict(objects))
        results = callee.results.fresh()
        self._ctx.builder.emit("call", passed, results, callee.label)
        if not callee.results.is_reached:  # as far as is known yet, it never returns
            raise Raises
        received = self._arrive(callee.results.receive(results))
        for k, value in enumerate(values if transit.copies_back else (), 1):
            if not all(thing in call.temporaries for thing in transit.own_parts(value)):
                transit.copy_back(value, received[_RESULT, k])
        return received[_RESULT]

    # What a call or a return does to the walk

    def _send(self, junction: Junction, objects: Luggage) -> list[Value]:
        passed = junction.send(self._leave(objects))
        for key in objects:
            self._transit.watch_lengths(key, junction.shape(key))
            self._links.watch(key, junction.shape(key))
        return passed

    def _leave(self, objects: Luggage) -> Luggage:
        """Return the objects with the state, and note the effects of the path that ends here."""
        ctx = self._ctx
        objects = {key: self._links.in_graph(key, x) for key, x in objects.items()}
        moved = self._transit.send({**objects, **self._state()})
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
        packed.forget_replacements(ctx)
        ctx.paths.marks.update(self._marks)
        ctx.changed.update(dict.fromkeys(self._changed, ctx.now()))

    def _unpack(self, luggage: Luggage) -> Luggage:
        self._ctx.paths.state.update({key: luggage[key] for key in self._keys})
        return {key: value for key, value in luggage.items() if key not in self._keys}
