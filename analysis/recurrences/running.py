"""Running values in a kernel: each is a start, combined with terms by an associative primitive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from liftgpu.analysis.dependence.updates import step
from liftgpu.analysis.recurrences.carried import Focus, Merges
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.kernel import is_trap
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

# A change in the last bit of an operand can change their result by far more.
_DISCONTINUOUS = {"floor", "ceil", "trunc", "rint", "floordiv", "mod", "fmod", "remainder"}
_DISCONTINUOUS |= {"copysign", "logb"}


@dataclass
class Running:
    operator: str = ""
    loose: dict[Op, Value] = field(default_factory=dict)  # float steps that are, with their terms


def follow(block: Block, starts: Sequence[Value], ends: Sequence[Value]) -> list[Running | None]:
    """How each end follows from its start, or None where the start is used in some other way."""
    definitions, merges, uses = block.definitions(), Merges(block), block.uses()

    def follow_one(start: Value, end: Value) -> Running | None:
        running, tests = Running(), set[Value]()
        held = merges.holders([start], PRIMITIVES)
        if start.type is Type.F16 or start.type.is_complex or end not in held:
            return None
        for op in _in_order(block, merges.focus(held, Label())):
            ours = [x for x in op.operands if x in held]
            if op.kind == "jump" or op.kind in LOOPS:
                merged = op.carried if op.kind in LOOPS else merges.targets[op.attribute].merged
                passed = op.inits if op.kind in LOOPS else op.operands
                pairs = zip(merged, passed, strict=True)
                if [x for target, x in pairs if target in held] != ours or tests & set(ours):
                    return None
            elif op.kind in ("lt", "le") and len(ours) == 1 and uses[op.result] == 1:
                tests.add(op.result)  # for the `select` of an extreme
            elif op.kind == "select" and ours == list(op.operands[1:]) and not tests & set(ours):
                pass
            elif ours:
                ours = [x for x in ours if x not in tests]
                how = step(op, ours[0], definitions) if len(ours) == 1 else None
                if not how or how.term in held or running.operator not in ("", how.operator):
                    return None
                running.operator = how.operator
                if how.loose and start.type.is_float:
                    running.loose[op] = how.term
        if not running.operator or end in tests or any(x in held for x in ends if x is not end):
            return None
        return running

    return [follow_one(start, end) for start, end in zip(starts, ends, strict=True)]


def _in_order(block: Block, focus: Focus) -> Iterator[Op]:
    for op in focus[block]:
        yield op
        for body in op.bodies:
            yield from _in_order(body, focus)


def steers(value: Value, block: Block) -> bool:
    """Whether a float decides a branch or a fault, or is rounded to a whole number."""
    merges, held, sources = Merges(block), set[Value](), {value}
    while sources:
        held |= merges.holders(sources, PRIMITIVES)
        stores = (op for op in block.walk() if op.kind == "store" and op.operands[-1] in held)
        written = {op.attribute for op in stores}
        loads = (op for op in block.walk() if op.kind == "load" and op.attribute in written)
        sources = {op.result for op in loads} - held
    for op in block.walk():
        if held.isdisjoint(op.operands) or op.kind in ("record", "jump") or is_trap(op):
            continue
        if op.kind in ("if", "select"):
            decides = op.operands[0] in held
        elif op.kind in PRIMITIVES:
            whole = op.kind == "convert" and not op.result.type.is_float
            decides = whole or op.kind in _DISCONTINUOUS
        else:
            decides = any(x in held and not x.type.part.is_float for x in op.operands)
        if decides:
            return True
    return False
