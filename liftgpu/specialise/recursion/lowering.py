"""Procedures that call each other, as one loop with an explicit stack.

The procedures are cut at their calls into *stretches*: one from each entry, and one from each place
to which a call returns. An iteration runs one stretch. So a kernel has no calls, and its analyses,
polls and budgets see an ordinary loop.

    loop (stretch, level, registers...)
        a call       saves the stretch to resume and the values that it needs, in the row `level`,
                     and goes to the callee's entry at `level + 1`, with its arguments in registers
        a return     leaves the loop at level 0. Otherwise it goes to the stretch that the row below
                     names, with its results in registers

Where all calls are tail calls there is no stack, and `level` is only counted.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Array, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import clone, rewrite, splice, substitute
from liftgpu.ir.types import Type
from liftgpu.specialise.recursion.base_cases import inline_base_cases
from liftgpu.specialise.recursion.continuations import (
    Procedure,
    continuations,
    is_tail_call,
    needed_values,
)
from liftgpu.specialise.recursion.frames import Stack, slots_for

_ZERO, _ONE = integer(0), integer(1)


@dataclass(frozen=True)
class Limits:
    levels: Value  # the calls that may be under way at once
    bound: Value  # at least as many, and known before the kernel starts
    elements: int  # that an array of the stack may have


@dataclass(frozen=True, eq=False)
class _Site:
    """A call, whose operands end with the values that are saved across it."""

    callee: Label
    resume: int  # the number of the stretch that follows it
    saved: Sequence[Value]


def lower(
    builder: Builder, procedures: Sequence[Procedure], arguments: Sequence[Value], limits: Limits
) -> Sequence[Value]:
    """Emit a call to the first procedure, and return its results. Going too deep is a fault."""
    needs_stack = not all(
        is_tail_call(x, *found) for x in procedures for found in continuations(x.body)
    )
    if needs_stack:
        procedures = inline_base_cases(procedures)
    return _Machine(builder, procedures, limits, needs_stack).call(arguments)


class _Machine:
    def __init__(
        self, builder: Builder, procedures: Sequence[Procedure], limits: Limits, needs_stack: bool
    ) -> None:
        self._builder = builder
        self._procedures = procedures
        self._entries = {procedure.label: k for k, procedure in enumerate(procedures)}
        self._own = {x for procedure in procedures for x in _defined(procedure.body)}
        self._invariants = _invariants(procedures, self._own)
        calls = [(x, *found) for x in procedures for found in continuations(x.body)]
        self._sites = {
            call: _Site(call.attribute, k, self._saved(procedure, call, rest))
            for k, (procedure, call, rest) in enumerate(calls, len(procedures))
        }
        self._resumed = list(self._sites.values()) if needs_stack else []
        frames = [[x.type for x in self._frame(site, site.saved)] for site in self._resumed]
        kept = dict.fromkeys(x for each, _, rest in calls for x in _kept_arrays(each, rest))
        self._stack = Stack(builder, frames, kept, self._own, limits.bound, limits.elements)
        self._levels = builder.apply("min", limits.levels, self._stack.levels)

        passed = [[x.type for x in each.body.params[1:]] for each in procedures]
        passed += [list(each.results) for each in procedures if self._resumed]
        self._registers = {slot: Value(slot[0]) for types in passed for slot in slots_for(types)}
        self._stretch, self._level = Value(Type.I64, "stretch"), Value(Type.I64, "level")
        self._loop, self._done = Label(), Label()

    def _saved(self, procedure: Procedure, call: Op, continuation: Sequence[Op]) -> list[Value]:
        needed = needed_values(procedure, continuation) - self._invariants.keys()
        needed -= {procedure.body.params[0], *call.results}
        return [x for x in _defined(procedure.body) if x in needed]

    def _frame(self, site: _Site, saved: Sequence[Value]) -> list[Value]:
        """It starts with the stretch to resume, unless there is only one."""
        return [integer(site.resume), *saved] if len(self._resumed) > 1 else list(saved)

    def call(self, arguments: Sequence[Value]) -> Sequence[Value]:
        builder = self._builder
        entries, resumes = list[Callable[[], None]](), list[Callable[[], None]]()
        for procedure in self._procedures:
            body = splice(procedure.body, {x: [_saving(x, y)] for x, y in self._sites.items()})
            entries.append(partial(self._enter, body))
            if self._resumed:
                resumes += (partial(self._resume, body, *x) for x in continuations(body))
        builder.check(builder.apply("lt", _ZERO, self._levels))
        builder.forget_loads()
        carried = [self._stretch, self._level, *self._registers.values()]
        iteration = builder.block(partial(self._dispatch, [*entries, *resumes], 0), carried)
        inits = [_ZERO, _ZERO, *self._into_registers(arguments)]
        loop = builder.block(lambda: builder.emit("loop", inits, (), self._loop, [iteration]))
        results = map(Value, self._procedures[0].results)
        return builder.emit("scope", (), results, self._done, [loop]).results

    def _dispatch(self, stretches: Sequence[Callable[[], None]], first: int) -> None:
        """Find the present stretch by bisection, after telling entries from the others."""
        if len(stretches) == 1:
            stretches[0]()
            return
        entries = len(self._entries)
        cut = entries if first < entries < len(stretches) else len(stretches) // 2
        is_lower = self._builder.apply("lt", self._stretch, integer(first + cut))
        lower = self._builder.block(partial(self._dispatch, stretches[:cut], first))
        upper = self._builder.block(partial(self._dispatch, stretches[cut:], first + cut))
        self._builder.emit("if", [is_lower], bodies=[lower, upper])

    # Stretches

    def _enter(self, body: Block) -> None:
        level, *params = body.params
        self._emit_copy(body.ops, {level: self._level, **self._from_registers(params)})

    def _resume(self, body: Block, call: Op, continuation: Sequence[Op]) -> None:
        site: _Site = call.attribute
        self._builder.position = call.position
        # A value that is neither saved nor defined again is dead, so any will do for it.
        values: dict[Value, Value] = {x: constant(0, x.type) for x in _defined(body)}
        values |= {body.params[0]: self._level, **self._from_registers(call.results)}
        frame = self._frame(site, site.saved)
        for value, slot in zip(frame, slots_for(x.type for x in frame), strict=True):
            if value in self._own:
                values[value] = self._stack.load(self._level, slot)
                values[value].name = value.name
        self._emit_copy([*self._invariants.values(), *continuation], values)

    def _emit_copy(self, ops: Sequence[Op], values: dict[Value, Value]) -> None:
        copy = Block((), tuple(clone(ops, values)))
        copy = rewrite(copy, partial(self._stack.at_level, self._level))
        stretch = self._builder.block(partial(self._emit_to_calls, copy.ops))
        self._builder.ops += _with_own_arrays(stretch).ops

    def _emit_to_calls(self, ops: Sequence[Op]) -> None:
        """Emit the operations as far as they are reached with no call or return between."""
        builder = self._builder
        for op in ops:
            builder.position = op.position
            if op.kind == "call":
                self._call(op)
                return
            if op.kind == "jump" and op.attribute in self._entries:
                self._return(self._procedures[self._entries[op.attribute]], op.operands)
                return
            bodies = [
                builder.block(partial(self._emit_to_calls, x.ops), x.params) for x in op.bodies
            ]
            if op.kind in ("scope", "loop") and not bodies[0].jumps_to(op.attribute):
                inits = dict(zip(op.body.params, op.operands, strict=True))
                builder.ops += substitute(bodies[0], inits).ops
                return
            builder.ops.append(replace(op, bodies=tuple(bodies)))

    # Calls and returns

    def _call(self, call: Op) -> None:
        builder, site = self._builder, call.attribute
        count = len(call.operands) - len(site.saved)
        above = builder.apply("add", self._level, _ONE)
        builder.check(builder.apply("lt", above, self._levels))
        if self._resumed:
            self._stack.push(self._level, self._frame(site, call.operands[count:]))
        self._go(integer(self._entries[site.callee]), above, call.operands[:count])

    def _return(self, procedure: Procedure, results: Sequence[Value]) -> None:
        builder = self._builder

        def leave() -> None:
            builder.emit("jump", results, attribute=self._done)

        def resume() -> None:
            below, stretch = builder.apply("sub", self._level, _ONE), self._resumed[0].resume
            if len(self._resumed) > 1:
                self._go(self._stack.load(below, (Type.I64, 0)), below, results)
            else:
                self._go(integer(stretch), below, results)

        if not self._resumed:
            leave()
        elif procedure is not self._procedures[0]:
            resume()
        else:
            is_outermost = builder.apply("le", self._level, _ZERO)
            builder.emit("if", [is_outermost], bodies=map(builder.block, (leave, resume)))

    def _go(self, stretch: Value, level: Value, passed: Sequence[Value]) -> None:
        operands = [stretch, level, *self._into_registers(passed)]
        self._builder.emit("jump", operands, attribute=self._loop)

    def _into_registers(self, values: Sequence[Value]) -> list[Value]:
        held = dict(zip(slots_for(x.type for x in values), values, strict=True))
        return [held.get(slot) or constant(0, slot[0]) for slot in self._registers]

    def _from_registers(self, values: Sequence[Value]) -> dict[Value, Value]:
        slots = slots_for(x.type for x in values)
        return {x: self._registers[slot] for x, slot in zip(values, slots, strict=True)}


def _saving(call: Op, site: _Site) -> Op:
    return replace(call, operands=(*call.operands, *site.saved), attribute=site)


def _defined(body: Block) -> list[Value]:
    found = list(body.params)
    for op in body.walk():
        found += (*op.results, *(x for inner in op.bodies for x in inner.params))
    return found


def _invariants(procedures: Iterable[Procedure], own: Container[Value]) -> dict[Value, Op]:
    """Find the values that are the same in all calls. They are computed again, and not saved.

    The analyses then still know them after a call, as they must the row that an iteration owns.
    """
    found: dict[Value, Op] = {}
    for op in (op for procedure in procedures for op in procedure.body.walk()):
        is_cheap = op.kind in PRIMITIVES and not PRIMITIVES[op.kind].approximate
        if is_cheap and all(x in found or x not in own for x in op.operands):
            found[op.result] = op
    return found


def _kept_arrays(procedure: Procedure, continuation: Sequence[Op]) -> Iterator[Array]:
    """Yield the arrays that the procedure makes before a call, and uses after it."""
    made = {op.attribute for op in procedure.body.walk() if op.kind == "allocate"}
    for op in Block((), tuple(continuation)).walk():
        if op.kind == "allocate":
            made.discard(op.attribute)
        elif array_of(op) in made:
            yield op.attribute


def _with_own_arrays(block: Block) -> Block:
    """Give a clone its own local arrays, whose shapes name its own values."""
    copies: dict[Array, Array] = {}

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "allocate":
            copies[op.attribute] = replace(op.attribute, shape=op.operands)
        if array_of(op) in copies:
            return [replace(op, attribute=copies[op.attribute])]
        return [op]

    return rewrite(block, rule)
