"""Cheaper checks for the subscripts that only the data can bound."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type
from liftgpu.passes.cleanup import clean


def with_safe_subscripts(kernel: Kernel, preconditions: Preconditions) -> tuple[Kernel, set[Value]]:
    """A subscript that is read from data becomes 0 if it is out of range, with a deferred check.

    That value passes the checks too, so what followed from them still holds. It must be a load or
    a truncated float that nothing has used before. Also returns the truncations that are now safe.
    """
    definitions, uses = kernel.body.definitions(), kernel.body.uses()
    same: dict[Value, Value] = {}
    safe: set[Value] = set()

    def stand_in(earlier: Sequence[Op], run: Sequence[Op]) -> list[Op]:
        """The operations before a `wrap`, if the checks of that run can go."""
        index, length = run[-1].operands
        if not (source := definitions.get(index)) or source not in earlier:
            return []
        if length not in preconditions.symbols or index in Block((), tuple(earlier)).uses():
            return []
        size, (raw, *_) = Poly.of(preconditions.symbols[length]), source.operands or [index]
        if not (preconditions.holds(size - 1) and preconditions.holds(-size + Type.I32.high)):
            return []
        builder, loaded = Builder(run[-1].position), definitions.get(raw)
        apply, convert = builder.apply, builder.convert
        if source.kind == "convert" and raw.type is Type.F64:
            # One comparison for both ends. Rounding can only make it fail too often.
            half = Const(0.5, Type.F64)
            limit = apply("add", convert(length, Type.F64), half)
            inside = apply("lt", apply("fabs", apply("add", raw, half)), limit)
            short = convert(apply("select", inside, raw, Const(0.0, Type.F64)), Type.I32)
            safe.add(short)
        elif source.kind == "load" or (
            source.kind == "convert" and loaded and loaded.kind == "load" and uses[raw] == 1
        ):
            within = apply("le", apply("neg", length), index), apply("lt", index, length)
            inside = apply("and", *within)
            short = convert(apply("select", inside, index, integer(0)), Type.I32)
        else:
            return []
        builder.check(inside, "deferred_check")
        same[index] = convert(short, Type.I64)
        return [*(op for op in earlier if not limits(op, raw)), *builder.ops]

    def limits(check: Op, real: Value) -> bool:
        """Whether it tests only that the float can be truncated."""
        test = definitions.get(check.operands[0]) if check.kind == "check" else None
        if not test or (test.kind, test.operands[-1]) != ("lt", Const(2.0**63, Type.F64)):
            return False
        size = definitions.get(test.operands[0])
        return bool(size and (size.kind, size.operands) == ("fabs", (real,)))

    def visit(block: Block) -> Block:
        ops: list[Op] = []
        for op in block.ops:
            if op.kind == "wrap" and (run := _checked([*ops, op], definitions, uses)):
                ops = stand_in([x for x in ops if x not in run], run) or ops
            if op.bodies:
                op = replace(op, bodies=tuple(map(visit, op.bodies)))
            if not same.keys().isdisjoint(op.operands):
                op = replace(op, operands=tuple(same.get(x, x) for x in op.operands))
            ops.append(op)
        return Block(block.params, tuple(ops))

    return clean(replace(kernel, body=visit(kernel.body))), safe


def join_index_checks(kernel: Kernel) -> Kernel:
    """Put an index's two checks and its `wrap` behind one unsigned comparison, which as a rule
    shows that none of them is needed. Each result stays the same value."""
    definitions, uses = kernel.body.definitions(), kernel.body.uses()

    def joined(block: Block) -> Block:
        ops: list[Op] = []
        for op in block.ops:
            ops.append(op)
            if op.kind == "wrap" and (run := _checked(ops, definitions, uses)):
                ops = [x for x in ops if x not in run] + _unless_inside(run)
        return Block(block.params, tuple(ops))

    def rule(op: Op) -> Iterable[Op]:
        return (replace(op, bodies=tuple(map(joined, op.bodies))) if op.bodies else op,)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _checked(
    ops: Sequence[Op], definitions: Mapping[Value, Op], uses: Mapping[Value, int]
) -> list[Op]:
    """The `wrap` that ends the operations, after both its checks if they come just before it."""
    wrap = ops[-1]
    index, length = wrap.operands
    run = [op for op in ops[-6:] if op.kind != "neg"][-5:]
    if [op.kind for op in run] != ["lt", "check", "le", "check", "wrap"]:
        return []
    above, first, below, second, _ = run
    negated = definitions.get(below.operands[0])
    fits = (
        (above.operands, below.operands[1]) == ((index, length), index)
        and bool(negated and (negated.kind, negated.operands) == ("neg", (length,)))
        and (first.operands, second.operands) == (above.results, below.results)
        and uses[above.result] == uses[below.result] == 1
    )
    return run if fits else []


def _unless_inside(run: Sequence[Op]) -> list[Op]:
    *checks, wrap = run
    builder, label, index = Builder(wrap.position), Label(), wrap.operands[0]
    inside = builder.apply("lt", *(builder.convert(x, Type.U64) for x in wrap.operands))
    wrapped = replace(wrap, results=(Value(index.type),))
    arms = (
        Block((), (Op("jump", (index,), attribute=label),)),
        Block((), (*checks, wrapped, Op("jump", wrapped.results, attribute=label))),
    )
    branch = Op("if", (inside,), bodies=arms, position=wrap.position)
    builder.emit("scope", (), wrap.results, label, [Block((), (branch,))])
    return builder.ops
