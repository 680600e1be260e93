"""Make one perfect nest of the loops in a body, such as those of its array statements.

Loops of the same length are fused, level by level, and the code between them sinks into the
innermost. A temporary array that only passed elements from one loop to the next becomes a value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.analysis.workgroups.ownership import owns
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import clone, rewrite, substitute
from liftgpu.ir.types import Type

# What every item can repeat to no effect, besides pure operations.
_REPEATABLE = frozenset({"check", "deferred_check", "fault", "scope", "if", "jump", "record"})

Level = Sequence[Op]  # the loops that become one


class PerfectNest(NamedTuple):
    bounds: Sequence[Op]  # which work out the ranges of its loops
    loops: Sequence[Op]  # outermost first. Each has the label and the index of its level's first
    ops: Sequence[Op]  # of one item

    @property
    def labels(self) -> tuple[Label, ...]:
        return tuple(loop.attribute for loop in self.loops)

    def around(self, ops: Sequence[Op]) -> tuple[Op, ...]:
        """Return the nest with these operations as its item."""
        for loop in reversed(self.loops):
            ops = (replace(loop, bodies=(Block(loop.body.params, (*ops, loop.body.ops[-1])),)),)
        return (*self.bounds, *ops)


def perfect_nest(
    outer: Op,
    ranges: Ranges,
    may_fuse: Callable[[Level], bool] = lambda _: True,
    is_rectangular: bool = False,
) -> PerfectNest | None:
    """Return the nest that the body of a loop would make, or None if it would keep a temporary.

    That is right only if its items are independent, which the caller has to show. The ranges of a
    nest that `is_rectangular` do not depend on the outer loop.
    """
    if not outer.is_straight or _has_chosen_records(outer):
        return None
    definitions = outer.body.definitions()
    varying = set(outer.body.params if is_rectangular else ())
    levels: list[Level] = []
    bounds: list[Op] = []
    loops: list[Op] = []
    ops, temporaries = list(outer.body.ops[:-1]), set[Array]()
    while (level := _level(ops, ranges)) and may_fuse(level):
        first, copies = level[0], dict[Value, Value]()
        if (needed := invariant_slice(first.operands, definitions, varying)) is None:
            break
        bounds += clone(needed, copies)
        loops.append(replace(first, operands=tuple(copies.get(x, x) for x in first.operands)))
        levels.append(level)
        varying.update(loop.body.params[0] for loop in level)
        temporaries.update(op.attribute for op in ops if op.kind == "allocate")
        ops = list(_opened(ops, level))
    accesses = [x for x in ranges.within(outer.body) if x.array in temporaries]
    if not levels or not _are_passed_on(accesses, levels, ranges):
        return None
    forwarded = _forwarded(ops, temporaries)
    return None if forwarded is None else PerfectNest(bounds, loops, forwarded)


def invariant_slice(
    values: Iterable[Value], definitions: dict[Value, Op], varying: Collection[Value]
) -> list[Op] | None:
    """Return the definitions that the values need, or None unless those could come any earlier."""
    pending, found = list(values), set[Op]()
    while pending:
        if (value := pending.pop()) in varying:
            return None
        if (op := definitions.get(value)) and op not in found:
            if op.kind not in PRIMITIVES or not all(x.type.is_integer for x in op.operands):
                return None
            found.add(op)
            pending += op.operands
    return [op for op in definitions.values() if op in found]


def _has_chosen_records(outer: Op) -> bool:
    """Whether the order of iterations decides what a variable ends with, other than by the last."""

    def is_chosen(block: Block, is_conditional: bool) -> bool:
        for op in block.ops:
            if op.kind == "record":
                option = op.operands[2]
                if is_conditional or op.attribute.scale or not isinstance(option, Const):
                    return True
            if any(is_chosen(x, is_conditional or not op.is_straight) for x in op.bodies):
                return True
        return False

    return is_chosen(outer.body, is_conditional=False)


def _level(ops: Sequence[Op], ranges: Ranges) -> Level:
    """Return the loops among the operations if they are alike, and all else can sink into them."""
    loops = [op for op in ops if op.kind in LOOPS]
    between = Block((), tuple(op for op in ops if op.kind not in ("allocate", *LOOPS)))
    if not all(is_pure(op) or op.kind in _REPEATABLE for op in between.walk()):
        return ()
    if not all(op.is_straight and not op.carried and ranges.always_runs(op) for op in loops):
        return ()
    return loops if all(_is_as_long(loop, loops[0], ranges) for loop in loops[1:]) else ()


def _is_as_long(loop: Op, other: Op, ranges: Ranges) -> bool:
    excess = ranges.loops[loop.attribute].last - ranges.loops[other.attribute].last
    if not excess.fixed or loop.operands[2] != other.operands[2]:
        return False
    return ranges.preconditions.holds(excess) and ranges.preconditions.holds(-excess)


def _opened(ops: Sequence[Op], level: Level) -> Iterator[Op]:
    """Put each loop's body in its place, at the same iteration as the first's."""
    first = level[0]
    for op in ops:
        if op in level:
            if op is not first:
                offset = Value(Type.I64)
                yield Op("sub", (first.body.params[0], first.operands[0]), (offset,))
                yield Op("add", (op.operands[0], offset), op.body.params)
            yield from op.body.ops[:-1]
        elif op.kind != "allocate":
            yield op


def _are_passed_on(accesses: Sequence[Access], levels: Sequence[Level], ranges: Ranges) -> bool:
    """Whether each item has one element of each of these arrays, which no other item uses."""
    counters = [[ranges.loops[loop.attribute].counter for loop in level] for level in levels]

    def in_the_nest(index: Poly) -> Poly:
        for first, *others in counters:
            for counter in others:
                assert first
                assert counter
                index = index.at(counter, Poly.of(first))
        return index

    for same in by_array(accesses).values():
        if len({tuple(map(in_the_nest, access.indices)) for access in same}) > 1:
            return False
    since = levels[0][0].attribute
    return all(owns([x.attribute for x in level], accesses, since, ranges) for level in levels)


def _forwarded(ops: Sequence[Op], temporaries: Collection[Array]) -> Sequence[Op] | None:
    """Give each load of a temporary the value last stored, or return None if that is not known."""
    latest = defaultdict[Array, Value | None](lambda: None)
    same: dict[Value, Value] = {}
    for op in ops:
        for inner in Block((), (op,)).walk():
            if not (isinstance(inner.attribute, Array) and inner.attribute in temporaries):
                continue
            if inner.kind == "store" and inner is op:
                latest[op.attribute] = op.operands[-1]
            elif inner.kind == "load" and (value := latest[inner.attribute]):
                same[inner.result] = value
            else:
                return None

    def unless_temporary(op: Op) -> Iterable[Op]:
        return () if op.kind in ("load", "store") and op.attribute in temporaries else (op,)

    return substitute(rewrite(Block((), tuple(ops)), unless_temporary), same).ops
