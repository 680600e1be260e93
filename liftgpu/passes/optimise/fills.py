"""Replace a loop that only stores draws, side by side, with one call that makes them all.

Such a call can keep to vectors, where single draws cannot.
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
from liftgpu.ir.rewrite import clone, rewrite
from liftgpu.ir.types import Type

_EFFECTS = "address_of", "call_extern", "store"


def fill_draws(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Needless checks must be gone by now, since a loop that has a check stays."""
    if not any(extern.fill for extern in kernel.externs):
        return kernel
    outermost, ranges = kernel.loop.attribute, analyse(kernel, preconditions)

    def rule(op: Op) -> Iterable[Op]:
        if op.kind != "for" or not _only_fills(op, ranges):
            return (op,)
        return _whole_run(op) if op.attribute is outermost else _whole_loop(op)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _only_fills(loop: Op, ranges: Ranges) -> bool:
    *ops, end = loop.body.ops
    if loop.carried or end.kind != "jump" or end.attribute is not loop.attribute:
        return False
    if not all(op.kind in PRIMITIVES or op.kind in _EFFECTS for op in ops):
        return False
    draws, stores = _of_kind(loop, "call_extern"), _of_kind(loop, "store")
    if not (draws and all(op.attribute.fill for op in draws)):
        return False
    if [op.operands[-1] for op in stores] != [op.result for op in draws]:
        return False
    uses = loop.body.uses()
    if any(uses[op.result] > 1 for op in draws):
        return False
    pointers = {op.result: op.attribute for op in _of_kind(loop, "address_of")}
    first, *others = ((op.attribute, *(pointers.get(x, x) for x in op.operands)) for op in draws)
    if any(other != first for other in others) or not varying(loop).isdisjoint(first):
        return False
    return _are_consecutive(stores, loop, ranges)


def _of_kind(loop: Op, kind: str) -> list[Op]:
    return [op for op in loop.body.ops if op.kind == kind]


def _are_consecutive(stores: list[Op], loop: Op, ranges: Ranges) -> bool:
    """Whether each store is to the element after the last, from one iteration to the next too."""
    array, counter = stores[0].attribute, ranges.loops[loop.attribute].counter
    if not (counter and array.dense and array.order and loop.operands[2] == integer(1)):
        return False
    first = ranges.accesses[stores[0]].indices
    steps = [len(stores) if axis == array.order[-1] else 0 for axis in range(len(first))]
    for index, step in zip(first, steps, strict=True):
        slope, rest = index.split(counter)
        if slope.constant != step or any(x.age >= counter.age for x in rest.variables):
            return False
    for k, store in enumerate(stores):
        gaps = (a - b for a, b in zip(ranges.accesses[store].indices, first, strict=False))
        if store.attribute is not array or [x.constant for x in gaps] != [
            k * bool(n) for n in steps
        ]:
            return False
    return True


def _whole_loop(loop: Op) -> list[Op]:
    builder, (start, stop, _) = Builder(loop.position), loop.operands
    _fill(builder, loop, start, builder.apply("sub", builder.apply("max", stop, start), start))
    return builder.ops


def _whole_run(loop: Op) -> list[Op]:
    """The first iteration of a run stands for all of it."""
    builder = Builder(loop.position)
    iterations = builder.emit("strip", results=[Value(Type.I64)]).result
    _fill(builder, loop, loop.body.params[0], iterations)
    return [replace(loop, bodies=(Block(loop.body.params, (*builder.ops, loop.body.ops[-1])),))]


def _fill(builder: Builder, loop: Op, index: Value, iterations: Value) -> None:
    """Emit the draws of so many iterations, of which the first has this index."""
    draws, store = _of_kind(loop, "call_extern"), _of_kind(loop, "store")[0]
    values = {loop.body.params[0]: index}
    pointers = (op for op in _of_kind(loop, "address_of") if op.result in draws[0].operands)
    builder.ops += clone(
        [*(op for op in loop.body.ops if op.kind in PRIMITIVES), *pointers], values
    )
    source = (values.get(x, x) for x in draws[0].operands)
    target = builder.address_of(store.attribute, *(values.get(x, x) for x in store.operands[:-1]))
    count = builder.apply("mul", iterations, integer(len(draws)))
    builder.call_extern(draws[0].attribute.fill, *source, target, count)
