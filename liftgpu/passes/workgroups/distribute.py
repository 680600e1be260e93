"""Fit a group's body to a work-group: constant shapes, arrays in registers, and one writer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from liftgpu.analysis.dependence.coverage import Coverage
from liftgpu.analysis.ranges.ranges import Ranges, by_array
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.analysis.workgroups.threads import Nest, is_items, outside, own_axes
from liftgpu.ir.core import Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import OUTPUTS, WRITES, Array, Kernel, array_of
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean

EFFECTS = WRITES | OUTPUTS


def pin_shapes(kernel: Kernel, ranges: Ranges) -> Kernel:
    """Make constants of the arguments that shape a group and its arrays, by preconditions."""
    loops = list(filter(is_items, kernel.loop.body.walk()))
    body = outside(kernel.loop.body, (op.attribute for op in loops))
    shaping = [x for op in loops for x in op.operands[:3]]
    shaping += (x for op in body if op.kind == "allocate" for x in op.operands)
    preconditions, pinned = ranges.preconditions, dict[Poly, Value]()
    for form in (ranges.form(x) for x in shaping if ranges.is_fixed(x)):
        value = int(preconditions.value(form))
        if Type.I64.low <= value <= Type.I64.high and preconditions.holds(form - value):
            pinned |= {form: integer(value)} if preconditions.holds(-form + value) else {}
    forms = ((x, form) for x, form in ranges.forms.items() if x.type is Type.I64)
    same = {x: pinned[form] for x, form in forms if form in pinned}
    return clean(replace(kernel, body=substitute(kernel.body, same)))


def to_registers(
    kernel: Kernel, ranges: Ranges, nests: Iterable[Nest], arrays: Iterable[Array]
) -> tuple[Kernel, dict[Array, Array]]:
    """Where each thread has its own part of an array, it gets that part alone. Returns those."""
    by_label = {nest[-1].label: nest for nest in nests}
    accesses = by_array(ranges.accesses.values())
    together = outside(kernel.body, (nest[0].label for nest in by_label.values()))
    loops = [op for op in together if op.kind == "for"]
    others = {array_of(op) for op in kernel.find("update")}
    parts: dict[Array, Array] = {}
    dropped: dict[Array, tuple[int, ...]] = {}
    flattened: set[Label] = set()
    for array in arrays:
        fills = dict(filter(None, (_fill(op, array, kernel, ranges) for op in loops)))
        used = [x for x in accesses.get(array, ()) if x.op not in fills]
        if array not in others and (axes := own_axes(used, by_label, ranges)):
            shape = _without(array.shape, axes)
            parts[array] = replace(array, shape=shape, order=tuple(range(len(shape))))
            dropped[array] = axes
            flattened.update(labels[axis] for labels in fills.values() for axis in axes)

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "for" and op.attribute in flattened:
            return op.body.ops[:-1]
        if isinstance(array := op.attribute, Array) and array in parts:
            op = replace(op, operands=_without(op.operands, dropped[array]), attribute=parts[array])
        return (op,)

    return clean(replace(kernel, body=rewrite(kernel.body, rule))), parts


def drop_fills(kernel: Kernel, ranges: Ranges, group: Op, arrays: Collection[Array]) -> Kernel:
    """Of the arrays that `np.empty` makes, and of those that are written before they are read."""
    blocks = [body for op in kernel.body.walk() for body in op.bodies]
    idle = set()
    for birth, loop in (pair for block in blocks for pair in itertools.pairwise(block.ops)):
        array = birth.attribute
        if birth.kind == "allocate" and array in arrays and _fill(loop, array, kernel, ranges):
            rest = replace(group, bodies=(_without_loops(group.body, {loop.attribute}),))
            writes = {op.kind for op in rest.body.walk() if array_of(op) is array} & WRITES
            births = [op for op in kernel.find("allocate") if op.attribute is array]
            once_only = births == [birth] and birth in group.body.ops
            if (array.unset and writes) or (
                once_only and writes == {"store"} and not Coverage(rest, array, ranges).read_first
            ):
                idle.add(loop.attribute)
    return replace(kernel, body=_without_loops(kernel.body, idle))


def _without_loops(block: Block, labels: Collection[Label]) -> Block:
    return rewrite(block, lambda op: () if op.kind == "for" and op.attribute in labels else (op,))


def _without(values: Sequence[Value], places: Collection[int]) -> tuple[Value, ...]:
    return tuple(x for k, x in enumerate(values) if k not in places)


def _fill(loop: Op, array: Array, kernel: Kernel, ranges: Ranges) -> tuple[Op, list[Label]] | None:
    """If these loops only give all elements one value: their store, and the loop for each axis."""
    op, nest = loop, []
    while op.is_straight and len(op.body.ops) == 2 and not (op.carried or op.attribute.role):
        nest.append(op)
        op = op.body.ops[0]
    indices = tuple(x.body.params[0] for x in nest)
    if op.kind != "store" or op.attribute is not array or op.operands[:-1] != indices or not nest:
        return None
    births = (x.operands for x in kernel.find("allocate") if x.attribute is array)
    spans = [x.operands[:3] for x in nest]
    whole = all(spans == [(integer(0), n, integer(1)) for n in lengths] for lengths in births)
    return (op, [x.attribute for x in nest]) if whole and op.operands[-1] not in indices else None


def is_spreadable(loop: Op, ranges: Ranges) -> bool:
    """Whether a thread can tell its iterations by their numbers."""
    if loop.kind != "for" or loop.has_exit or (loop.carried and not is_items(loop)):
        return False
    found, step = ranges.loops[loop.attribute], loop.operands[2]
    if not (found.counter and isinstance(step, Const)):
        return False
    return found.last.constant is not None or abs(step.value) == 1


def deal_effects(
    body: Block,
    spread: Collection[Label],
    private: Collection[Array],
    deal: Callable[[Op], Op],
) -> Block:
    """What stands outside the `spread` loops would be done by every thread.

    So `deal` gets each effect there, or the largest loop around it that leaves no value, and
    gives a loop in which it is done once. Each thread does write its `private` arrays.
    """

    def is_shared(op: Op) -> bool:
        return op.kind in EFFECTS and array_of(op) not in private

    def stays(op: Op) -> bool:
        return op.kind == "allocate" or op.attribute in spread or array_of(op) in private

    def visit(op: Op) -> Op:
        if op.bodies and op.attribute in spread:
            return op
        ops = list(Block((), (op,)).walk())
        whole = op.kind == "for" and not (op.results or op.has_exit or any(map(stays, ops)))
        if is_shared(op) or (whole and any(map(is_shared, ops))):
            return deal(op)
        bodies = tuple(Block(x.params, tuple(map(visit, x.ops))) for x in op.bodies)
        return replace(op, bodies=bodies) if bodies else op

    return Block(body.params, tuple(map(visit, body.ops)))


def once(op: Op) -> Op:
    """A loop of one iteration around it."""
    label = Label()
    body = Block((Value(Type.I64),), (op, Op("jump", attribute=label)))
    return Op("for", (integer(0), integer(1), integer(1)), (), label, (body,), op.position)


def with_bodies(kernel: Kernel, bodies: Mapping[Label, Block]) -> Kernel:
    def rule(op: Op) -> Iterable[Op]:
        changed = op.kind == "for" and op.attribute in bodies
        return (replace(op, bodies=(bodies[op.attribute],)) if changed else op,)

    return replace(kernel, body=rewrite(kernel.body, rule))
