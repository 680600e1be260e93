"""A head start in vectors, for items whose inner loop ends at different times.

The lanes of a tile go round a *masked loop* together. That is a copy of the item's loop which only
works out what the next iteration starts from. A lane drops out of the mask, and keeps its values,
before any iteration that would do more: leave the loop, fail a check or store. Each item then runs
by itself as it was written, and takes up its loop from those values. So all effects, faults and
budgets of steps are left to scalar code, and the masked loop may stop at any time.

If the loop holds another, a lane takes one iteration of that in each pass. It works out the code
around the inner loop every time, and keeps the result only when it has left that loop.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.cost.costs import is_bounded
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.codegen.partial_sums import fold_of
from liftgpu.codegen.tiles.item import Item, Resumption
from liftgpu.codegen.tiles.speculation import Inner, Speculator, starting_places
from liftgpu.ir.builder import constant
from liftgpu.ir.core import FALSE, LOOPS, Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import truncates
from liftgpu.ir.operators import MATH, PRIMITIVES
from liftgpu.ir.rewrite import substitute
from liftgpu.ir.types import Type

_IN_VECTORS = frozenset(
    {
        *("add", "sub", "mul", "div", "neg", "abs", "min", "max", "select", "wrap", "clamp"),
        *("and", "or", "xor", "not", "shl", "shr", "convert", "bits", "can_add", "can_sub"),
        *("lt", "le", "eq", "ne", "isnan", "isinf", "isfinite", "can_shl"),
        *("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma"),
    }
)
_FUNCTIONS = frozenset(row.name for row in MATH if row.vectors)
_MOST_WASTE, _SLACK = 3, 24  # times the work of scalar code, and additions besides
_MOST_OPERATIONS = 600
# In one pass over the lanes. With several iterations, their values stay in registers meanwhile.
_PASS_WORK, _MOST_ROUNDS = 96, 4


def with_masked_loop(item: Item, ranges: Ranges, column: int) -> Item | None:
    """Return the part of the item that lanes can run together, which ends with the masked loop."""
    loops = [op for op in item.block.walk() if op.kind in LOOPS]
    # Partial sums are vectors already, and exist only outside tiles.
    if not loops or item.ends or any(map(fold_of, loops)):
        return None
    inner = [op for op in loops[0].body.walk() if op.kind in LOOPS]
    if len(inner) > 1:
        return None
    nest = loops[0], *inner
    masked = _Masker(item, ranges, column, *nest).masked(rounds=1)
    if not masked or _is_wasteful(masked, item, nest):
        return None
    work = work_of(masked.ops[-1].body.ops[:-1])
    if (rounds := min(_PASS_WORK // work, _MOST_ROUNDS)) > 1:
        return _Masker(item, ranges, column, *nest).masked(rounds) or masked
    return masked


def work_of(ops: Iterable[Op]) -> int:
    """Count the additions that a lane's operations are worth."""
    return sum(PRIMITIVES[op.kind].cost if op.kind in PRIMITIVES else 1 for op in ops)


def _is_wasteful(masked: Item, item: Item, nest: Sequence[Op]) -> bool:
    """Lanes compute every path, where scalar code may take the shortest every time."""
    *before, loop = masked.ops
    work, shortest = work_of(loop.body.ops), _shortest_paths(nest[-1].body.ops)[nest[-1].attribute]
    if work > _MOST_WASTE * len(nest) * shortest + _SLACK:
        return True
    # What leads to the loop is computed twice.
    whole = min(_shortest_paths([*item.ops, Op("jump", attribute=Label())]).values())
    return work_of(before) > _MOST_WASTE * (min(whole, work) + _SLACK)


def _shortest_paths(ops: Sequence[Op]) -> dict[Label, int]:
    """Return the least work with which a block gets to each label. It may skip a `for` loop."""
    spent, found = 0, dict[Label, int]()
    for op in ops:
        spent += work_of([op])
        inside = (
            [{op.attribute: 0}]
            if op.kind == "jump"
            else [_shortest_paths(x.ops) for x in op.bodies]
        )
        through = inside[0].pop(op.attribute, 0) if op.kind in ("scope", *LOOPS) else 0
        for label, work in (pair for paths in inside for pair in paths.items()):
            found[label] = min(found.get(label, spent + work), spent + work)
        spent += through if op.kind == "scope" else 0
    return found


class _Masker:
    """A masked loop counts its passes, and first among its values carries the mask."""

    def __init__(
        self, item: Item, ranges: Ranges, column: int, loop: Op, inner: Op | None = None
    ) -> None:
        self._item = item
        self._ranges = ranges
        self._loop = loop
        self._inner = inner
        self._lane = item.numbers[column]
        self._speculator = Speculator(item, ranges, loop)
        self._builder = self._speculator.builder
        widest = max((x.type.part.bits for x in loop.body.params), default=0)
        self._flag = Type.I64 if widest > 32 else Type.I32
        self._pass = Value(Type.I64, "pass")
        self._firsts: list[Value] = []
        self._params: list[Value] = []

    def masked(self, rounds: int) -> Item | None:
        speculator, apply, loop = self._speculator, self._builder.apply, self._loop
        if not (entry := speculator.approach()):
            return None
        speculator.mask = self._carry(entry.mask, "active")
        starts = zip(places := starting_places(loop), loop.body.params, strict=True)
        state = [self._carry(entry.values[k], param.name) for k, param in starts]
        operands, joins = dict(zip(places, state, strict=True)), _needed(self._builder.ops, state)
        if self._inner:
            params = (self._carry(constant(0, x.type), x.name) for x in self._inner.body.params)
            speculator.inner = Inner(self._carry(FALSE, "under_way"), [*params])
        elif loop.kind == "for":  # all active lanes have gone round equally often
            start, _, step = entry.values[:3]
            stride = apply("mul", step, integer(rounds))
            state[0] = apply("add", start, apply("mul", stride, self._pass))
        leaves = self._params[1 : 1 + sum(len(self._leaves(x)) for x in state)]
        for _ in range(rounds):
            if not (state := self._round(state, entry.values[:3])):
                return None
            nexts = (x for value in state for x in self._leaves(value))
            leaves = [
                speculator.select(speculator.mask, *x) for x in zip(nexts, leaves, strict=True)
            ]
        if inner := speculator.inner:
            leaves += (
                x for value in (inner.is_under_way, *inner.params) for x in self._leaves(value)
            )
        if not (ops := self._closed([*self._leaves(speculator.mask), *leaves])):
            return None
        innermost = (self._inner or loop).attribute
        resumption = Resumption(loop.attribute, operands, joins, innermost, rounds)
        return replace(self._item, ops=ops, resumption=resumption)

    def _round(self, state: Sequence[Value], ends: Sequence[Value]) -> list[Value]:
        """Return the parameters of the next iteration, or nothing if no lane could get there."""
        speculator, following, in_range = self._speculator, list[Value](), False
        if self._loop.kind == "for":
            (index, *carried), (start, stop, step) = state, ends
            inside, *following = speculator.next_index(index, stop, step)
            speculator.require(inside)
            if in_range := not self._inner and self._has_fixed_range():
                state = [speculator.select(inside, index, start), *carried]
        if not (arrival := speculator.iteration(state, in_range)) or arrival.mask == FALSE:
            return []
        speculator.mask, following = arrival.mask, [*following, *arrival.values]
        if not self._inner:
            return following
        if not speculator.inner:
            return []
        speculator.mask = self._builder.apply("or", arrival.mask, speculator.inner.is_under_way)
        return [speculator.select(arrival.mask, *x) for x in zip(following, state, strict=True)]

    def _has_fixed_range(self) -> bool:
        """Whether the loop has the same iterations in every item, and no index can overflow."""
        (*ends, step), ranges = self._loop.operands[:3], self._ranges
        if not all(map(self._speculator.is_fixed, ends)):
            return False
        if not isinstance(step, Const) or abs(step.value) > Type.I32.high:
            return False
        room = (ranges.form(ends[1]) * x + Type.I32.high for x in (1, -1))
        return all(
            map(ranges.preconditions.holds, (ranges.loops[self._loop.attribute].last, *room))
        )

    def _closed(self, nexts: Sequence[Value]) -> tuple[Op, ...]:
        """Return what does not change and then the loop, or nothing if vectors would not pay.

        Lanes change places, so each carries all that it uses of its own.
        """
        ops = _needed(self._builder.ops, nexts)
        changing = _dependents(ops, [self._pass, *self._params])
        varying = _dependents(ops, [self._lane, *self._params])
        body = [op for op in ops if op.result in changing]
        if len(body) > _MOST_OPERATIONS or not all(self._suits(op, varying) for op in body):
            return ()
        used = Block((), tuple(body)).uses()
        copies = {x: self._carry(x, x.name) for x in used if x in varying and x not in changing}
        jump = Op("jump", (*nexts, *self._params[len(nexts) :]), attribute=Label())
        copying = _needed(self._builder.ops, list(copies.values()))
        block = substitute(Block((self._pass, *self._params), (*copying, *body, jump)), copies)
        operands = integer(0), integer(Type.I64.high), integer(1), *self._firsts
        results = tuple(Value(x.type) for x in self._params)
        loop = Op("for", operands, results, jump.attribute, (block,), self._loop.position)
        before = _needed(self._builder.ops, [*self._firsts, *nexts])
        return *(op for op in before if op.result not in changing), loop

    def _suits(self, op: Op, varying: Container[Value]) -> bool:
        """Whether an operation in the loop has a vector instruction, or needs none."""
        if op.kind in _FUNCTIONS:  # by whose last bits a test for convergence might never be met
            return all(is_bounded(x, self._ranges) for x in (self._loop, self._inner) if x)
        if op.result not in varying:
            return op.attribute not in self._item.kernel.written
        types = {x.type for x in (*op.operands, op.result)}
        is_plain = not any(x.is_complex or x is Type.F16 for x in types)
        return op.kind in _IN_VECTORS and is_plain and not truncates(op)

    def _carry(self, first: Value, name: str) -> Value:
        """Add a variable, and return its value in the loop."""
        self._firsts += (firsts := self._leaves(first))
        self._params += (leaves := [Value(x.type, name) for x in firsts])
        if first.type is Type.BOOL:
            return self._builder.apply("ne", *leaves, Const(0, self._flag))
        if first.type.is_complex:
            return self._builder.apply("complex", *leaves, type=first.type)
        return leaves[0]

    def _leaves(self, value: Value) -> list[Value]:
        """Return the numbers in which a lane keeps the value."""
        if value.type is Type.BOOL:
            return [self._builder.convert(value, self._flag)]
        return self._speculator.parts(value) if value.type.is_complex else [value]


def _needed(ops: Sequence[Op], results: Sequence[Value]) -> list[Op]:
    wanted = set(results)
    for op in reversed(ops):
        if op.result in wanted:
            wanted.update(_uses(op))
    return [op for op in ops if op.result in wanted]


def _dependents(ops: Sequence[Op], sources: Sequence[Value]) -> set[Value]:
    found = set(sources)
    for op in ops:
        if not found.isdisjoint(_uses(op)):
            found.add(op.result)
    return found


def _uses(op: Op) -> Iterable[Value]:
    return Block((), (op,)).uses() if op.bodies else op.operands
