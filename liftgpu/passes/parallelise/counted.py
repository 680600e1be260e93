"""Turn trivial `while` loops into `for` loops, and increment variables into closed forms.

A `while` loop is trivial if its first test compares an increment variable with an invariant.
Afterwards such a loop counts from zero, and carries only what is not an increment variable.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from liftgpu.analysis.ranges.increments import ONE, Increments, Linear, combine
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, Block, Const, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import exchange, rewrite, splice, substitute
from liftgpu.ir.types import Type
from liftgpu.specialise.core.arithmetic import python_int
from liftgpu.specialise.core.scalars import Scalars


def count_loops(kernel: Kernel, overlapping: bool) -> Kernel:
    """With `overlapping`, a store may change any argument."""
    written = kernel.written
    if overlapping:
        written |= set(kernel.arrays)
    closed_forms: dict[Value, Value] = {}

    def rule(op: Op) -> Iterable[Op]:
        if op.kind in LOOPS:
            op = replace(op, bodies=(substitute(op.body, closed_forms),))
        if op.kind == "for":
            return _Counter(op, closed_forms).from_for()
        if op.kind == "loop" and op.body.ops[-1].kind == "if":
            hoisted, loop = _hoist_test(op, written)
            return [*hoisted, *ops] if (ops := _Counter(loop, closed_forms).from_while()) else [op]
        return [op]

    return replace(kernel, body=substitute(rewrite(kernel.body, rule), closed_forms))


def with_trip_budget(kernel: Kernel, trip_budget: Value) -> Kernel:
    """Count the iterations of a `while` loop that is not trivial. Its end becomes a fault."""
    loop = kernel.loop
    body = splice(loop.body, {op: [replace(op, kind="fault")] for op in kernel.find("return")})
    counted = Op(
        "for",
        (integer(0), trip_budget, integer(1), *loop.inits),
        tuple(Value(param.type, param.name) for param in loop.carried),
        loop.attribute,
        (Block((Value(Type.I64, "round"), *body.params), body.ops),),
        loop.position,
    )
    ops = exchange(kernel.body, loop, counted, Op("return")).ops
    return replace(kernel, body=Block((*kernel.body.params, trip_budget), ops), endless=True)


def _hoist_test(loop: Op, written: frozenset[Array]) -> tuple[list[Op], Op]:
    """Move the invariant part of the code up to the first test, which always runs, in front."""
    varying = set(loop.body.params)
    hoisted, kept = [], []
    for op in loop.body.ops:
        movable = op.kind in PRIMITIVES or op.kind == "check"
        movable |= op.kind == "load" and op.attribute not in written
        if movable and varying.isdisjoint(op.operands):
            hoisted.append(op)
        else:
            kept.append(op)
            varying.update(op.results)
    return hoisted, replace(loop, bodies=(Block(loop.body.params, tuple(kept)),))


class _Counter:
    def __init__(self, loop: Op, closed_forms: dict[Value, Value]) -> None:
        self._closed_forms = closed_forms
        self._loop = loop
        self._builder = Builder(loop.position)
        self._checked = partial(python_int, Scalars(self._builder))
        self._increments = Increments(loop)
        steps = ((k, self._increments.step(k)) for k in range(len(loop.carried)))
        self._steps = {k: step for k, step in steps if step}

    def from_for(self) -> list[Op]:
        if not self._steps:
            return [self._loop]
        start, stop, step = self._loop.operands[:3]
        index = self._loop.body.params[0]
        self._emit(
            self._trips(start, stop, step),
            self._loop.body.ops,
            self._loop.results,
            {index: (start, step)},
        )
        return self._builder.ops

    def from_while(self) -> list[Op] | None:
        loop = self._loop
        *header, branch = loop.body.ops
        exits = [
            arm
            for arm in branch.bodies
            if len(arm.ops) == 1 and arm.ops[0].kind in ("jump", "return")
        ]
        exits = [arm for arm in exits if arm.ops[0].attribute is not loop.attribute]
        # The last test is not run, so it must have no effect and leave no value.
        made = {result for op in header for result in op.results}
        if len(exits) != 1 or not made.isdisjoint(exits[0].ops[0].operands):
            return None
        if not all(op.kind in PRIMITIVES or self._checks_overflow(op) for op in header):
            return None
        stays = branch.bodies[0] is not exits[0]
        if not (trips := self._while_trips(branch.operands[0], stays)):
            return None
        results = [Value(param.type, param.name) for param in loop.carried]
        self._emit(trips, (*header, *branch.bodies[not stays].ops), results, {})
        after = substitute(exits[0], dict(zip(loop.carried, results, strict=True)))
        return [*self._builder.ops, *after.ops]

    def _checks_overflow(self, op: Op) -> bool:
        test = op.kind == "check" and self._increments.definitions.get(op.operands[0])
        return bool(test and test.kind in ("can_add", "can_sub"))

    def _while_trips(self, condition: Value, stays: bool) -> Value | None:
        test = self._increments.definitions.get(condition)
        if not test or test.operands[0].type is not Type.I64:
            return None
        unequal = test.kind == ("ne" if stays else "eq")
        if not unequal and test.kind not in ("lt", "le"):
            return None
        lesser, greater = test.operands if stays else reversed(test.operands)
        inclusive = not unequal and (test.kind == "le") == stays
        for k, step in self._steps.items():
            for side, bound, sign in ((lesser, greater, 1), (greater, lesser, -1)):
                offset = combine(self._increments.linear(side), {self._loop.carried[k]: 1}, -1)
                if not all(map(self._increments.is_invariant, (bound, *offset))):
                    continue
                if unequal:  # it meets its bound only in steps of one, and from the right side
                    if step not in ({ONE: 1}, {ONE: -1}):
                        continue
                    sign = step[ONE]
                start = self._checked("add", self._loop.inits[k], self._sum(offset))
                stop = self._hoisted(bound)
                stop = self._checked("add", stop, integer(sign)) if inclusive else stop
                if unequal:
                    self._builder.check(self._builder.apply("le", *(start, stop)[::sign]))
                by = self._sum(step)
                self._builder.check(self._builder.apply("lt", *(integer(0), by)[::sign]))
                self._checked("add", stop, by)  # nothing wraps on the way
                return self._trips(start, stop, by)
        return None if unequal else self._closing_trips(lesser, greater, inclusive)

    def _closing_trips(self, lesser: Value, greater: Value, inclusive: bool) -> Value | None:
        """For two variables that move towards each other by constants, as in `while low < high`."""
        loop, ends = self._loop, []
        for side, sign in ((lesser, 1), (greater, -1)):
            position = next((k for k in self._steps if loop.carried[k] is side), None)
            step = {} if position is None else self._steps[position]
            if position is None or step.keys() != {ONE} or not 0 < sign * step[ONE] < 1 << 32:
                return None
            ends.append((loop.inits[position], integer(step[ONE])))
        (low, up), (high, down) = ends
        stop = self._checked("add", high, integer(int(inclusive)))
        self._checked("add", stop, up)  # nothing wraps on the way
        self._checked("add", low, down)
        return self._trips(low, stop, self._builder.apply("sub", up, down))

    def _trips(self, start: Value, stop: Value, step: Value) -> Value:
        """The length of a range, except that an empty one may get a negative length."""
        if step == integer(1):
            return self._checked("sub", stop, start)
        if step == integer(-1):
            return self._checked("sub", start, stop)
        return self._checked(
            "neg", self._checked("floordiv", self._checked("sub", start, stop), step)
        )

    def _hoisted(self, value: Value) -> Value:
        if op := self._increments.definitions.get(value):
            return self._builder.apply(op.kind, *map(self._hoisted, op.operands), type=value.type)
        return value

    def _sum(self, terms: Linear) -> Value:
        total: Value = integer(0)
        for value, factor in terms.items():
            wrapped = integer((factor - Type.I64.low) % (1 << 64) + Type.I64.low)
            term = (
                wrapped
                if value == ONE
                else self._builder.apply("mul", self._hoisted(value), wrapped)
            )
            total = self._builder.apply("add", total, term)
        return total

    def _emit(
        self,
        trips: Value,
        ops: Sequence[Op],
        results: Sequence[Value],
        indices: dict[Value, tuple[Value, Value]],
    ) -> None:
        """A loop from zero to `trips`, in which each of `indices` has a start and a step."""
        loop, builder = self._loop, self._builder
        closed = {k: (loop.inits[k], self._sum(step)) for k, step in self._steps.items()}
        indices |= {loop.carried[k]: pair for k, pair in closed.items()}
        counter = Value(Type.I64, next(iter(indices)).name)

        def define(value: Value, start: Value, step: Value, count: Value) -> None:
            closed_form = builder.apply("add", start, builder.apply("mul", count, step))
            if not closed_form.name and not isinstance(closed_form, Const):
                closed_form.name = value.name
            self._closed_forms[value] = closed_form

        def others(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(value for k, value in enumerate(values) if k not in closed)

        def rule(op: Op) -> Iterable[Op]:
            again = op.kind == "jump" and op.attribute is loop.attribute
            return [replace(op, operands=others(op.operands)) if again else op]

        def fill() -> None:
            for value, (start, step) in indices.items():
                define(value, start, step, counter)
            builder.ops.extend(ops)

        body = rewrite(builder.block(fill, (counter, *others(loop.carried))), rule)
        operands = (integer(0), trips, integer(1), *others(loop.inits))
        builder.emit("for", operands, others(results), loop.attribute, [body])
        empty = builder.apply("lt", trips, integer(0))
        done = builder.apply("select", empty, Const(0, Type.I64), trips)
        for k, (start, step) in closed.items():
            define(results[k], start, step, done)
