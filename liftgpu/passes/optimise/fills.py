"""Replace the draws of a loop with one call that makes them all, and can keep to vectors.

That takes a loop which draws alike in every iteration and stores the numbers side by side. If that
is all it does, the call replaces it. If it works on them first, the call fills the array, and the
loop then changes each element in place.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.ranges.increments import varying
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import clone, exchange, rewrite
from liftgpu.ir.types import Type

_DRAWING = frozenset({"address_of", "call_extern"})
_FILLING = frozenset({*PRIMITIVES, *_DRAWING, "store"})
_WORKING = _FILLING | {"check", "call_pure_extern"}


def fill_draws(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Needless checks must be gone by now, since a loop that has a check stays."""
    if not any(extern.fill for extern in kernel.externs):
        return kernel
    outermost, ranges = kernel.loop.attribute, analyse(kernel, preconditions)

    def rule(op: Op) -> Iterable[Op]:
        if op.kind != "for" or not (_draws_alike(op) and _stores_in_a_row(op, ranges)):
            return (op,)
        if _only_fills(op):
            return [_whole_run(op)] if op.attribute is outermost else _whole_loop(op)
        if op.attribute is not outermost and _can_work_in_place(op):
            return [*_whole_loop(op), _in_place(op)]
        return (op,)

    if rows := _abutting_rows(kernel.loop, ranges):
        whole = _whole_run(kernel.loop, rows)
        return replace(kernel, body=exchange(kernel.body, kernel.loop, whole))
    return replace(kernel, body=rewrite(kernel.body, rule))


def _of_kind(loop: Op, kind: str) -> list[Op]:
    return [op for op in loop.body.ops if op.kind == kind]


def _draws_alike(loop: Op) -> bool:
    """Whether it has no branches, and all its draws are the same call, which has a `fill`."""
    draws = _of_kind(loop, "call_extern")
    if loop.carried or not (loop.is_straight and draws and draws[0].attribute.fill):
        return False
    if not all(op.kind in _WORKING for op in loop.body.ops[:-1]):
        return False
    pointers = {op.result: op.attribute for op in _of_kind(loop, "address_of")}
    first, *others = ((op.attribute, *(pointers.get(x, x) for x in op.operands)) for op in draws)
    return all(other == first for other in others) and varying(loop).isdisjoint(first)


def _stores_in_a_row(loop: Op, ranges: Ranges) -> bool:
    """Whether each draw has a store, to the element after the last, in the next iteration too."""
    stores, counter = _of_kind(loop, "store"), ranges.loops[loop.attribute].counter
    if len(stores) != len(_of_kind(loop, "call_extern")) or loop.operands[2] != integer(1):
        return False
    array, first = stores[0].attribute, ranges.accesses[stores[0]].indices
    if not (counter and array.dense and first and all(x.attribute is array for x in stores)):
        return False
    for axis, index in enumerate(first):
        is_fastest = axis == array.order[-1]
        slope, rest = index.split(counter)
        gaps = [(ranges.accesses[op].indices[axis] - index).constant for op in stores]
        if gaps != [k if is_fastest else 0 for k in range(len(stores))]:
            return False
        is_steady = all(x.age < counter.age for x in rest.variables)
        if not is_steady or slope.constant != (len(stores) if is_fastest else 0):
            return False
    return True


def _abutting_rows(outer: Op, ranges: Ranges) -> Op | None:
    """Return the loop that is all of its body, if that fills a vector on from where it left off."""
    if outer.carried or not outer.is_straight or len(outer.body.ops) < 2:
        return None
    *before, inner, _ = outer.body.ops
    if inner.kind != "for" or not all(op.kind in PRIMITIVES for op in before):
        return None
    if not (_draws_alike(inner) and _stores_in_a_row(inner, ranges) and _only_fills(inner)):
        return None
    stores, last = _of_kind(inner, "store"), ranges.loops[inner.attribute].last
    index, *others = ranges.accesses[stores[0]].indices
    counter = ranges.loops[outer.attribute].counter
    assert counter
    slope, rest = index.split(counter)
    is_linear = set(rest.variables) == {ranges.loops[inner.attribute].counter}
    abuts = not others and is_linear and last.fixed and slope == (last + 1) * len(stores)
    is_alike = varying(outer).isdisjoint(_of_kind(inner, "call_extern")[0].operands)
    return inner if abuts and is_alike else None


def _only_fills(loop: Op) -> bool:
    drawn = [op.result for op in _of_kind(loop, "call_extern")]
    stored = [op.operands[-1] for op in _of_kind(loop, "store")]
    return stored == drawn and all(op.kind in _FILLING for op in loop.body.ops[:-1])


def _can_work_in_place(loop: Op) -> bool:
    """Whether the array can hold the draws, and all of its row is there whatever the checks find.

    A run that faults is undone, so it does no harm to have drawn too many.
    """
    (draw, *others), (store, *_) = _of_kind(loop, "call_extern"), _of_kind(loop, "store")
    array, index = store.attribute, loop.body.params[0]
    if others or not array.local or array.type is not draw.result.type:
        return False
    is_whole_row = loop.operands[:2] == (integer(0), array.shape[-1])
    made_within = loop.body.definitions().keys()
    return (
        is_whole_row and store.operands[-2] is index and made_within.isdisjoint(store.operands[:-1])
    )


def _whole_loop(loop: Op) -> list[Op]:
    builder = Builder(loop.position)
    _fill(builder, loop, loop.operands[0], _trips(builder, loop))
    return builder.ops


def _trips(builder: Builder, loop: Op) -> Value:
    start, stop, _ = loop.operands
    return builder.apply("sub", builder.apply("max", stop, start), start)


def _whole_run(loop: Op, rows: Op | None = None) -> Op:
    """The first iteration of a run stands for all of it. It may draw in an inner loop of `rows`."""
    builder = Builder(loop.position)
    iterations = builder.emit("strip", results=[Value(Type.I64)]).result
    if rows:
        builder.ops += loop.body.ops[:-2]
        count = builder.apply("mul", iterations, _trips(builder, rows))
        _fill(builder, rows, rows.operands[0], count)
    else:
        _fill(builder, loop, loop.body.params[0], iterations)
    return replace(loop, bodies=(Block(loop.body.params, (*builder.ops, loop.body.ops[-1])),))


def _in_place(loop: Op) -> Op:
    (draw,), (store,) = _of_kind(loop, "call_extern"), _of_kind(loop, "store")
    load = Op("load", store.operands[:-1], draw.results, store.attribute, position=draw.position)
    rest = (op for op in loop.body.ops if op.kind not in _DRAWING)
    return replace(loop, bodies=(Block(loop.body.params, (load, *rest)),))


def _fill(builder: Builder, loop: Op, index: Value, iterations: Value) -> None:
    """Emit the draws of so many iterations, of which the first has this index."""
    draws, store = _of_kind(loop, "call_extern"), _of_kind(loop, "store")[0]
    needed, ops = {*draws[0].operands, *store.operands[:-1]}, list[Op]()
    for op in reversed(loop.body.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            ops.insert(0, op)
    values = {loop.body.params[0]: index}
    builder.ops += clone(ops, values)
    source = (values.get(x, x) for x in draws[0].operands)
    target = builder.address_of(store.attribute, *(values.get(x, x) for x in store.operands[:-1]))
    count = builder.apply("mul", iterations, integer(len(draws)))
    builder.call_extern(draws[0].attribute.fill, *source, target, count)
