"""What a procedure has left to do after one of its calls, and which values that needs.

Until it is lowered, a procedure is a block that may have one more operation than a kernel:

    call[label](arguments)       runs the procedure with that label, and has its results

It returns by a jump to its own label.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from liftgpu.analysis.cfg.liveness import live_values
from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.ir.rewrite import clone
from liftgpu.ir.types import Type


@dataclass(frozen=True, eq=False)
class Procedure:
    label: Label
    body: Block  # its parameters are the number of calls that are under way, and its arguments
    results: Sequence[Type]


def continuations(block: Block) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    """Yield each call with the operations that follow it, to the end of the block.

    Within a loop those are the rest of the iteration and then the loop again. So a value or a
    label may be defined twice, until the operations are cloned.
    """
    for k, op in enumerate(block.ops):
        if op.kind == "call":
            yield op, block.ops[k + 1 :]
        for body in op.bodies:
            for call, inner in continuations(body):
                yield call, (*_finishing(op, inner), *block.ops[k + 1 :])


def _finishing(op: Op, inner: tuple[Op, ...]) -> Sequence[Op]:
    """Return the rest of a branch, a scope or a loop, given the rest of its body."""
    if op.kind == "if":
        return inner
    rest = Block((), inner)
    if op.kind == "scope":
        return [replace(op, bodies=(rest,))]
    carried = tuple(Value(x.type, x.name) for x in op.carried)
    iteration = Op("scope", (), carried, op.attribute, (rest,), op.position)
    if op.kind == "loop":
        return [iteration, replace(op, operands=carried)]
    index, (_, stop, step) = op.body.params[0], op.operands[:3]
    advance = Op("add", (index, step), (Value(Type.I64),), position=op.position)
    return [iteration, advance, replace(op, operands=(advance.result, stop, step, *carried))]


def needed_values(procedure: Procedure, continuation: Sequence[Op]) -> set[Value]:
    """Find the values that it needs. Any which the procedure defines come from before the call."""
    results = tuple(map(Value, procedure.results))
    copy = Block((), tuple(clone(continuation, {})))
    whole = Op("scope", (), results, procedure.label, (copy,))
    return live_values(Block((), (whole, Op("return", results))))


def is_tail_call(procedure: Procedure, call: Op, continuation: Sequence[Op]) -> bool:
    """Whether the procedure only hands the call's results back."""
    same: dict[Value, Value] = {}

    def last_jump(ops: Sequence[Op]) -> Op | None:
        """Return the jump that leaves them, if nothing else happens before it."""
        for op in ops:
            if op.kind != "scope":
                return op if op.kind == "jump" else None
            jump = last_jump(op.body.ops)
            if not jump or jump.attribute is not op.attribute:
                return jump
            same.update(zip(op.results, (same.get(x, x) for x in jump.operands), strict=True))
        return None

    jump = last_jump(continuation)
    if not jump or jump.attribute is not procedure.label:
        return False
    return tuple(same.get(x, x) for x in jump.operands) == call.results
