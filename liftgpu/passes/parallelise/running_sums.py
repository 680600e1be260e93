"""Make a running sum of floats behave as one that is taken in order.

A scan rounds in other places than the loop does. If the body added its terms to the value that the
scan starts it with, it would not end where the next iteration starts, and a sum of non-negative
terms could fall. So the body only sums its own terms, and what it reads comes from the scan.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import LOOPS, Block, Op, Value
from liftgpu.ir.rewrite import rewrite

_STEPS = ("add", "sub", "select")
# A scan adds up runs of terms. Where all the running sums are finite, a quarter of any run is too.
_SCALE = 0.25


def read_from_scan(body: Block, start: Value, ends: Set[Value], setup: Builder) -> Block:
    """`start` is the first result of a scan, and `ends` are the values that the body ends with.

    What has to run before the loop is added to `setup`.
    """
    merges, scan = Merges(body), body.definitions()[start]
    held = merges.holders([start], _STEPS)
    chain = {x for x in held if not merges.holders([x], _STEPS).isdisjoint(ends)}
    term, zero = scan.operands[0], constant(-0.0, start.type)
    head, rest, before, after = _without_overflow(body, scan, setup, _adds_often(body, chain))

    def read(builder: Builder, own: Value) -> Value:
        """The running sum, from the iteration's own part of it."""
        if own is start:
            return before
        if ends == {own}:
            return after
        apply = builder.apply
        value = apply("add", before, own)
        is_between = apply("and", apply("lt", zero, own), apply("lt", own, term))
        value = apply("select", is_between, apply("min", value, after), value)
        value = apply("select", apply("eq", own, term), after, value)
        return apply("select", apply("eq", own, zero), before, value)

    def passes_on(op: Op, place: int) -> bool:
        """Whether this operand goes into the next value of the chain."""
        if op.kind == "jump":
            target = merges.targets.get(op.attribute)
            return not target or target.merged[place] in chain
        if op.kind in LOOPS:
            place -= len(op.operands) - len(op.inits)
            return place >= 0 and op.carried[place] in chain
        return op.kind in _STEPS and op.result in chain

    def rule(op: Op) -> Iterable[Op]:
        if chain.isdisjoint(op.operands):
            return (op,)
        builder, operands = Builder(op.position), list(op.operands)
        for place, operand in enumerate(op.operands):
            if operand in chain and not passes_on(op, place):
                operands[place] = read(builder, operand)
            elif operand is start:
                operands[place] = zero
        return (*builder.ops, replace(op, operands=tuple(operands)))

    return Block(body.params, (*head, *rewrite(rest, rule).ops))


def _adds_often(body: Block, chain: Set[Value]) -> bool:
    """Whether an iteration may add more than one term."""
    steps = [op for op in body.walk() if op.kind in ("add", "sub") and op.result in chain]
    loops = [op for op in body.walk() if op.kind in LOOPS and not chain.isdisjoint(op.carried)]
    return len(steps) > 1 or bool(loops)


def _without_overflow(
    body: Block, scan: Op, setup: Builder, adds_often: bool
) -> tuple[list[Op], Block, Value, Value]:
    """Add a scan of scaled terms, which serves where the other overflows.

    Return the operations up to there, the rest, and the sums before and after an iteration.
    """
    places = [k for k, op in enumerate(body.ops) if op.kind == "scan"]
    (term, start), type = scan.operands, scan.results[0].type
    builder, scale = Builder(scan.position), constant(_SCALE, type)
    builder.ops.extend(body.ops[: places[0]])
    if adds_often:  # so the iteration's own part may have overflowed
        builder.check(builder.apply("not", builder.apply("isinf", term)))
    operands = builder.apply("mul", term, scale), setup.apply("mul", start, scale)
    builder.ops.extend(body.ops[places[0] : places[-1] + 1])
    scaled = builder.emit("scan", operands, (Value(type), Value(type)), "add").results
    before, after = (
        builder.apply("select", builder.apply("isfinite", x), x, builder.apply("div", y, scale))
        for x, y in zip(scan.results, scaled, strict=True)
    )
    return builder.ops, Block((), body.ops[places[-1] + 1 :]), before, after
