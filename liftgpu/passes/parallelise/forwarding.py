"""Carry in a variable what each iteration stores for the next, as in `s[i] = s[i - 1] + a[i]`.

The loop may then turn out to be a scan.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.increments import varying
from liftgpu.analysis.ranges.ranges import Access, Ranges, by_array
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.errors import Recurrence
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import exchange, rewrite, substitute
from liftgpu.passes.parallelise.scans import scan_carried


def scan_stores(kernel: Kernel, ranges: Ranges, exact: bool) -> Kernel | None:
    loop = kernel.loop
    definitions, builder = loop.body.definitions(), Builder(loop.position)

    def at_start(value: Value) -> Value:
        if not (op := definitions.get(value)):
            return loop.operands[0] if value is loop.body.params[0] else value
        if op.kind not in PRIMITIVES:
            raise Recurrence(value.name)
        return builder.apply(op.kind, *map(at_start, op.operands), type=value.type)

    links = (
        _link(loop, accesses, ranges) for accesses in by_array(ranges.within(loop.body)).values()
    )
    if kernel.find("scan", "call_extern") or not (found := dict(filter(None, links))):
        return None
    carried = {store: Value(store.attribute.type, store.attribute.name) for store in found}
    forwarded = {load.result: carried[store] for store, loads in found.items() for load in loads}

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "jump" and op.attribute is loop.attribute:
            return [replace(op, operands=tuple(store.operands[-1] for store in found))]
        return () if op.kind == "load" and op.result in forwarded else (op,)

    ops = substitute(rewrite(loop.body, rule), forwarded).ops
    try:
        firsts = [loads[0] for loads in found.values()]
        inits = [builder.load(x.attribute, list(map(at_start, x.operands))) for x in firsts]
        body = Block((*loop.body.params, *carried.values()), ops)
        results = (Value(x.type) for x in inits)
        builder.emit("for", (*loop.operands, *inits), results, loop.attribute, [body])
        kernel = scan_carried(
            replace(kernel, body=exchange(kernel.body, loop, *builder.ops)), exact
        )
    except Recurrence:
        return None
    changing = varying(kernel.loop)
    return kernel if all(op.operands[0] in changing for op in kernel.find("scan")) else None


def _link(loop: Op, accesses: list[Access], ranges: Ranges) -> tuple[Op, list[Op]] | None:
    """An array's one store, if every iteration makes it, and the loads of the iteration after."""
    counter, plain = ranges.loops[loop.attribute].counter, Bounds(ranges.preconditions)
    stores = [access for access in accesses if access.writes]
    if len(stores) != 1 or (store := stores[0]).op not in loop.body.ops or store.array.local:
        return None
    if not counter or Block((), loop.body.ops[: loop.body.ops.index(store.op)]).escapes():
        return None
    parts = [index.split(counter) for index in store.indices]
    if not all(rest.fixed for _, rest in parts):
        return None
    if not any(plain.proves(slope - 1) or plain.proves(-slope - 1) for slope, _ in parts):
        return None
    previous = tuple(index.at(counter, Poly.of(counter) - 1) for index in store.indices)
    loads = [access.op for access in accesses if access.indices == previous]
    first = (index.at(counter, 0) for index in previous)
    ends = zip(first, map(ranges.form, store.array.shape), strict=True)
    if loads and all(
        plain.proves(index) and plain.proves(length - index - 1) for index, length in ends
    ):
        return store.op, loads
    return None
