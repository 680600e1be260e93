"""Replace the accesses at which iterations may meet by the safe ones that `Legality` asks for."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.dependence.legality import Legality
from liftgpu.analysis.dependence.updates import ROOMY, counter_of
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import FALSE, TRUE, Block, Label, Op, Value, integer
from liftgpu.ir.kernel import Array, Kernel, Update
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type


def treat(kernel: Kernel, legality: Legality, item: Label) -> tuple[Kernel, dict[Array, Array]]:
    """Each iteration of the loop `item` gets its own copy of a scratch array. Returns those too."""
    copies = {
        x: replace(x, order=tuple(range(len(x.shape))), dense=True, local=True)
        for x in legality.scratch
    }
    claimed = [array for array in kernel.arrays if array in legality.claimed]
    definitions = kernel.body.definitions()
    elements: dict[tuple[Array, tuple[Value, ...]], int] = {}  # the numbers of the fixed ones

    def rule(op: Op) -> Iterable[Op]:
        if op.bodies and op.attribute is item:
            births = (Op("allocate", x.shape, (), x, (), op.position) for x in copies.values())
            ops = op.body.ops
            at = max((k + 1 for k, x in enumerate(ops) if x.kind == "scan"), default=0)
            return [replace(op, bodies=(Block(op.body.params, (*ops[:at], *births, *ops[at:])),))]
        if (old := counter_of(op, definitions)) and definitions[old].attribute in legality.updated:
            builder = Builder(op.position)  # so the element is read while others update it
            ends = (
                builder.apply("lt", integer(-ROOMY), old),
                builder.apply("lt", old, integer(ROOMY)),
            )
            return [*builder.ops, replace(op, kind="and", operands=ends)]
        if op.kind not in ("load", "store") or op in kernel.body.ops:
            return [op]
        array, builder = op.attribute, Builder(op.position)
        if array in copies:
            kept = [replace(op, kind="keep")] if op.kind == "store" else []
            return [replace(op, attribute=copies[array]), *kept]
        if array in claimed:
            place = _place(builder, op.operands, array, claimed[: claimed.index(array)])
            writes, owners = TRUE if op.kind == "store" else FALSE, legality.owners.get(array)
            owner = [_number(builder, owners)] if owners else []
            builder.emit("claim", (place, writes, *owner), attribute=array)
        elif step := legality.updated.get(array, {}).get(op):
            term = builder.convert(step.term, array.type)
            term = builder.apply("neg", term) if step.negated else term
            if array.type.is_float and step.operator != "add":
                check_not_negative_zero(builder, term)
            indices = op.operands[:-1]
            number = elements.setdefault((array, indices), len(elements)) if step.is_fixed else None
            builder.emit("update", (*indices, term), attribute=Update(array, step.operator, number))
            return builder.ops
        return [*builder.ops, op]

    return replace(kernel, body=rewrite(kernel.body, rule)), copies


def limit_sizes(kernel: Kernel, arrays: Container[Array], most: int) -> Kernel:
    """A fault for an iteration that would make one of these local arrays larger."""

    def rule(op: Op) -> Iterable[Op]:
        builder, size = Builder(op.position), integer(1)
        for length in op.operands if op.kind == "allocate" and op.attribute in arrays else ():
            builder.check(builder.apply("le", length, integer(most)))
            builder.check(
                builder.apply("le", size := builder.apply("mul", size, length), integer(most))
            )
        return (*builder.ops, op)

    return replace(kernel, body=rewrite(kernel.body, rule))


def check_not_negative_zero(builder: Builder, value: Value) -> None:
    """Of two equal floats only zeros differ, so this makes an extreme independent of order."""
    bits = builder.apply("bits", builder.convert(value, Type.F64), type=Type.I64)
    builder.check(builder.apply("ne", bits, integer(Type.I64.low)))


def _number(builder: Builder, nest: Sequence[Op]) -> Value:
    """One that differs between the iterations of a nest, whose indices are not negative."""
    number = nest[0].body.params[0]
    for loop in nest[1:]:
        row = builder.apply("mul", number, loop.operands[1])
        number = builder.apply("add", row, loop.body.params[0])
    return number


def _place(builder: Builder, indices: Sequence[Value], array: Array, before: list[Array]) -> Value:
    """The element's number, counting through all the claimed arrays."""
    apply = builder.apply
    place = integer(0)
    for axis in array.order:
        place = apply(
            "add",
            apply("mul", place, array.shape[axis]) if place != integer(0) else place,
            indices[axis],
        )
    for other in before:
        size = integer(1)
        for length in other.shape:
            size = apply("mul", size, length)
        place = apply("add", place, size)
    return place
