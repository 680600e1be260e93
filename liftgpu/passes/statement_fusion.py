"""Fusing neighbouring array statements of a host program into one nest of loops.

Lazy arrays fuse an expression into the statement that reads it. What is left are the statements
that store an array. Those with the same shape share one pass, if no iteration touches an element
that another writes. A value that is stored and then loaded is passed on directly, and an array that
nothing else reads is then never stored.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.cfg.liveness import is_pure
from liftgpu.ir.core import Block, Op, Value, integer
from liftgpu.ir.kernel import Array
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, substitute

_MOST_OPERATIONS = 300  # in a nest, beyond which it would run out of registers
_IRREGULAR = frozenset({"scope", "check"})  # either may keep a whole nest from being vectorised
_ELEMENTWISE = frozenset({*PRIMITIVES, *_IRREGULAR, "load", "store", "if", "jump", "fault"})
_ZERO, _ONE = integer(0), integer(1)

# An axis of an array, the level of the loop that moves along it, and where that starts.
_Motion = tuple[int, int, Value]


class _Nest(NamedTuple):
    """Perfectly nested loops that carry nothing."""

    loops: Sequence[Op]  # outermost first
    ops: Sequence[Op]  # of the innermost, without its jump
    motions: dict[Array, set[_Motion]]  # that all accesses to each array share
    written: frozenset[Array]
    irregular: frozenset[str]
    size: int

    @property
    def indices(self) -> list[Value]:
        return [loop.body.params[0] for loop in self.loops]

    @property
    def is_independent(self) -> bool:
        levels = ({level for _, level, _ in self.motions[array]} for array in self.written)
        return all(len(found) == len(self.loops) for found in levels)

    def as_op(self) -> Op:
        ops = tuple(self.ops)
        for loop in reversed(self.loops):
            ops = (replace(loop, bodies=(Block(loop.body.params, (*ops, loop.body.ops[-1])),)),)
        return ops[0]


def fuse_statements(body: Block) -> Block:
    body = _fused(body, _Lengths(body.definitions()))
    read = {op.attribute for op in body.walk() if op.kind in ("load", "whole")}

    def unless_dead(op: Op) -> Iterable[Op]:
        return (
            () if op.kind == "store" and op.attribute.local and op.attribute not in read else [op]
        )

    return rewrite(body, unless_dead)


class _Lengths:
    """Which values are known to give loops of the same length, by the checks so far."""

    def __init__(self, definitions: dict[Value, Op], same: dict[Value, Value] | None = None):
        self._definitions = definitions
        self._same = same or {}

    def copy(self) -> _Lengths:
        return _Lengths(self._definitions, dict(self._same))

    def of(self, value: Value) -> Value:
        op = self._definitions.get(value)
        if op and op.kind == "max" and op.operands[1] == _ZERO:
            return self.of(op.operands[0])
        while value in self._same:
            value = self._same[value]
        return value

    def learn(self, check: Op) -> None:
        if (test := self._definitions.get(check.operands[0])) and test.kind == "eq":
            first, second = map(self.of, test.operands)
            if first != second:
                self._same[second] = first


def _fused(block: Block, lengths: _Lengths) -> Block:
    """What stands between two nests moves in front of both. A fault undoes all of them anyway."""
    ops: list[Op] = []
    latest: _Nest | None = None  # which comes after `ops`
    for op in block.ops:
        if op.kind == "check":
            lengths.learn(op)
        nest = _nest(op)
        if latest and nest and (both := _joined(latest, nest, lengths)):
            latest = both
            continue
        may_lead = is_pure(op) or op.kind in ("check", "allocate")
        if latest and not (may_lead and op.attribute not in latest.written):
            ops.append(latest.as_op())
            latest = None
        if nest:
            latest = nest
        elif op.bodies:
            ops.append(replace(op, bodies=tuple(_fused(x, lengths.copy()) for x in op.bodies)))
        else:
            ops.append(op)
    return Block(block.params, tuple(ops))


def _nest(op: Op) -> _Nest | None:
    loops, ops = list[Op](), [op]
    while len(ops) == 1 and _is_plain(ops[0]):
        loops.append(ops[0])
        ops = list(ops[0].body.ops[:-1])
    within = list(Block((), tuple(ops)).walk())
    if not loops or not _ELEMENTWISE.issuperset(x.kind for x in within):
        return None
    levels = {loop.body.params[0]: level for level, loop in enumerate(loops)}
    made = {result: x for x in within for result in x.results}
    accesses = defaultdict[Array, list[set[_Motion]]](list)
    for access in (x for x in within if x.kind in ("load", "store")):
        indices = access.operands[: len(access.attribute.shape)]
        accesses[access.attribute].append(_motions(indices, levels, made))
    nest = _Nest(
        loops,
        ops,
        {array: set.intersection(*each) for array, each in accesses.items()},
        frozenset(x.attribute for x in within if x.kind == "store"),
        _IRREGULAR.intersection(x.kind for x in within),
        len(within),
    )
    return nest if nest.is_independent else None


def _is_plain(op: Op) -> bool:
    is_counted = op.kind == "for" and op.operands[::2] == (_ZERO, _ONE) and not op.carried
    return is_counted and bool(op.position.routine) and op.is_straight


def _motions(
    indices: Sequence[Value], levels: dict[Value, int], made: dict[Value, Op]
) -> set[_Motion]:
    """Find the subscripts that are a loop's index, plus something that the nest does not change."""
    found = set[_Motion]()
    for axis, index in enumerate(indices):
        op = made.get(index)
        start, moving = op.operands if op and op.kind == "add" else (_ZERO, index)
        if moving in levels and start not in made and start not in levels:
            found.add((axis, levels[moving], start))
    return found


def _joined(first: _Nest, second: _Nest, lengths: _Lengths) -> _Nest | None:
    shapes = ([lengths.of(loop.operands[1]) for loop in x.loops] for x in (first, second))
    is_alike = next(shapes) == next(shapes) and first.irregular == second.irregular
    if not is_alike or first.size + second.size > _MOST_OPERATIONS:
        return None
    motions = first.motions | {
        array: own & first.motions.get(array, own) for array, own in second.motions.items()
    }
    both = first._replace(
        motions=motions, written=first.written | second.written, size=first.size + second.size
    )
    if not both.is_independent:
        return None
    same = dict(zip(second.indices, first.indices, strict=True))
    moved = substitute(Block((), tuple(second.ops)), same).ops
    return both._replace(ops=_shared([*first.ops, *moved]))


def _shared(ops: Sequence[Op]) -> Sequence[Op]:
    """Compute each value once, and load no element that has just been stored or loaded."""
    known: dict[Hashable, Value] = {}
    elements = defaultdict[Array, dict[Hashable, Value]](dict)
    same: dict[Value, Value] = {}
    kept = []
    for op in ops:
        operands = tuple(same.get(x, x) for x in op.operands)
        if is_pure(op):
            table = elements[op.attribute] if op.kind == "load" else known
            key = operands if op.kind == "load" else (op.kind, op.result.type, operands)
            if (earlier := table.setdefault(key, op.result)) is not op.result:
                same[op.result] = earlier
                continue
        elif op.kind == "store":
            elements[op.attribute] = {operands[:-1]: operands[-1]}
        elif op.bodies:
            elements.clear()
        kept.append(op)
    return substitute(Block((), tuple(kept)), same).ops
