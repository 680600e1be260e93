"""Turn running totals and extremes that the loop also reads into parallel scans.

A *head* goes in front of the body. It is the body cut down to what updates the running values,
started from each operator's identity, so it gives the iteration's own contribution. A `scan` of
those gives the value with which the iteration starts, and the body then runs as it was written.
Only a sum of floats needs more, which `running_sums` explains.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.increments import varying
from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.recurrences.running import Running, follow, steers
from liftgpu.errors import Declined, Recurrence
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.kernel import Array, Effect, Kernel, kinds_with
from liftgpu.ir.operators import PRIMITIVES, identity
from liftgpu.ir.rewrite import clone, exchange, rewrite, substitute
from liftgpu.passes.cleanup import clean_block
from liftgpu.passes.parallelise.running_sums import read_from_scan
from liftgpu.passes.parallelise.slices import protect
from liftgpu.passes.parallelise.treatments import check_not_negative_zero

_EFFECTS = kinds_with(Effect.WRITES | Effect.OUTPUTS | Effect.ALLOCATES) | {"check", "claim"}


def scan_carried(kernel: Kernel, exact: bool) -> Kernel:
    """The loop then carries nothing, or else `Recurrence` is raised."""
    loop = kernel.loop
    if kernel.find("call_extern"):  # which a head could neither repeat nor leave out
        raise Recurrence(*(param.name for param in loop.carried))
    head, terms, starts = _head(loop)
    followed = follow(head, starts, terms)
    if names := [start.name for start, how in zip(starts, followed, strict=True) if not how]:
        raise Recurrence(*names)
    running = list(filter(None, followed))
    builder = Builder(loop.position)
    builder.ops.extend(_guarded(head, running, loop.inits).ops)
    for param, init, term, how in zip(loop.carried, loop.inits, terms, running, strict=True):
        builder.emit("scan", (term, init), (param, Value(param.type, param.name)), how.operator)
    neutral = {
        start: constant(identity(how.operator, start.type), start.type)
        for start, how in zip(starts, running, strict=True)
    }

    def rule(op: Op) -> Iterable[Op]:
        again = op.kind == "jump" and op.attribute is loop.attribute
        return [replace(op, operands=()) if again else op]

    ops = (*substitute(Block((), tuple(builder.ops)), neutral).ops, *loop.body.ops)
    body = Block(loop.body.params[:1], ops)
    new = replace(loop, operands=loop.operands[:3], results=(), bodies=(body,))
    _check_float_sums(new, exact)
    setup = Builder(loop.position)
    for place, scan in enumerate(op for op in ops if op.kind == "scan"):
        if _is_float_sum(scan):
            ends = {jump.operands[place] for jump in body.jumps_to(loop.attribute)}
            body = read_from_scan(body, scan.results[0], ends, setup)
    new = replace(new, bodies=(rewrite(body, rule),))
    return replace(kernel, body=exchange(kernel.body, loop, *setup.ops, new))


def cut_down(loop: Op, values: dict[Value, Value]) -> Block:
    """Copy what a loop's body does to its carried values, into a block that returns them.

    `values` is as for `clone`.
    """
    label, results = Label(), tuple(Value(param.type, param.name) for param in loop.carried)

    def strip(op: Op) -> Iterable[Op]:
        if op.kind == "jump" and op.attribute is loop.attribute:
            return [replace(op, attribute=label)]
        return () if op.kind in _EFFECTS else (op,)

    body = rewrite(Block((), tuple(clone(loop.body.ops, values))), strip)
    scope = Op("scope", (), results, label, (body,), loop.position)
    block, size = Block((), (scope, Op("return", results))), 0
    while size != (size := len(list(block.walk()))):
        block = clean_block(rewrite(clean_block(block), _simplified))
    return block


def _head(loop: Op) -> tuple[Block, Sequence[Value], list[Value]]:
    """Its operations, the values that they end with, and those that they start from."""
    starts = [Value(param.type, param.name) for param in loop.carried]
    values = dict(zip(loop.carried, starts, strict=True))
    block = cut_down(loop, values)
    stale = {values[result] for result in _loads_after_stores(loop.body)}
    if any(op.kind == "loop" or not stale.isdisjoint(op.results) for op in block.walk()):
        raise Recurrence(*_needing(block, starts, stale))
    return Block((), block.ops[:-1]), block.ops[-1].operands, starts


def _needing(head: Block, starts: Sequence[Value], stale: set[Value]) -> list[str]:
    """The names of the running values that are made of stale loads, or if none is, of all."""
    held = Merges(head).holders(stale, PRIMITIVES)
    pairs = zip(starts, head.ops[-1].operands, strict=True)
    return [start.name for start, end in pairs if end in held] or [start.name for start in starts]


def _simplified(op: Op) -> Iterable[Op]:
    """Within a head, where nothing has an effect and a path that faults does not matter."""
    if op.kind in ("scope", "for") and not op.results and not op.has_exit:
        return ()
    if op.kind != "if":
        return (op,)
    then, otherwise = (arm.ops[0] for arm in op.bodies)
    if "fault" in (then.kind, otherwise.kind):
        return op.bodies[then.kind == "fault"].ops
    if then.kind == otherwise.kind == "jump" and then.attribute is otherwise.attribute:
        builder = Builder(op.position)
        pairs = zip(then.operands, otherwise.operands, strict=True)
        chosen = [builder.apply("select", op.operands[0], a, b) for a, b in pairs]
        builder.emit("jump", chosen, attribute=then.attribute)
        return builder.ops
    return (op,)


def _loads_after_stores(body: Block) -> Iterable[Value]:
    """Those that may see a store of their own iteration, which the head does not make."""
    stored: set[Array] = set()
    for op in body.walk():
        if op.kind in LOOPS or op.kind == "store":
            stored.update(x.attribute for x in Block((), (op,)).walk() if x.kind == "store")
        elif op.kind == "load" and op.attribute in stored:
            yield op.result


def _guarded(head: Block, running: Sequence[Running], inits: Sequence[Value]) -> Block:
    """With the checks that keep it within its arrays, and that make its extremes associative."""
    fragile = {op: term for how in running for op, term in how.loose.items()}

    def check_plain(builder: Builder, value: Value) -> None:
        builder.check(builder.apply("not", builder.apply("isnan", value)))
        check_not_negative_zero(builder, value)

    def rule(op: Op) -> Iterable[Op]:
        builder = Builder(op.position)
        protect(builder, op)
        if op in fragile:
            check_plain(builder, fragile[op])
        return (*builder.ops, op)

    builder = Builder()
    for how, init in zip(running, inits, strict=True):
        if how.loose:
            check_plain(builder, init)
    return Block((), (*builder.ops, *rewrite(head, rule).ops))


def _is_float_sum(op: Op) -> bool:
    return op.kind == "scan" and op.attribute == "add" and op.results[0].type.is_float


def _check_float_sums(loop: Op, exact: bool) -> None:
    """A sum taken in another order differs in its last bits, and nothing may magnify that."""
    changing, names = varying(loop), []
    for op in loop.body.ops:
        if _is_float_sum(op):
            running = op.results[0]
            if exact:
                raise Declined(
                    f'With `floats="exact"`, the running sum `{running.name}` must be in order.',
                    'To take it in any order, use `floats="close"`.',
                )
            if op.operands[0] not in changing or steers(running, loop.body):
                names.append(running.name)
    if names:
        raise Recurrence(*names)
