"""Turn what a loop leaves in its variables into effects, so that iterations can run apart.

A running sum becomes `py.accumulate` at each update. Any other variable gets a `py.record` at the
end of each iteration, and stays carried only if a later iteration reads it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.carried import is_read, sum_updates
from liftgpu.ir.model import LOOPS, Const, Function, Op, Value
from liftgpu.ir.rewrite import rewrite, splice, substitute
from liftgpu.ir.types import UNBOUND

_GONE = Const(UNBOUND)


def privatise(function: Function) -> Function:
    loop = new = next(op for op in function.body.ops if op.kind in LOOPS)
    for position, param in enumerate(loop.carried):
        if updates := sum_updates(new, position):
            new = _accumulated(new, position, updates)
        elif is_read(new, position):
            new = _recorded(new, position, param.name, keep=True)
        else:
            new = _last_value(new, position, param.name)
    ops = tuple(new if op is loop else op for op in function.body.ops)
    return replace(function, body=replace(function.body, ops=ops))


def _accumulated(loop: Op, position: int, updates: dict[Op, Value]) -> Op:
    """The sum's values all become None, which takes no room in a kernel."""
    init, name = loop.inits[position], loop.carried[position].name
    effects = {
        op: [Op("py.accumulate", (init, term), (), (name, op.kind[3:]), position=op.position)]
        for op, term in updates.items()
    }
    body = substitute(splice(loop.body, effects), {op.result: Const(None) for op in updates})
    return _started(replace(loop, bodies=(body,)), position, Const(None))


def _last_value(loop: Op, position: int, name: str) -> Op:
    """Record the variable in the innermost loop that merely hands it on, so a nest can collapse."""
    param, end = loop.carried[position], loop.body.ops[-1]
    uses = Counter(operand for op in loop.body.walk() for operand in op.operands)
    for inner in loop.body.ops:
        if inner.kind == "py.for" and param in inner.inits:
            k = inner.inits.index(param)
            handed_on = loop.body.jumps_to(loop.attribute) == [end]
            handed_on = handed_on and end.operands[position] is inner.results[k]
            if handed_on and uses[param] == uses[inner.results[k]] == 1:
                new = _last_value(inner, k, name)
                ops = tuple(new if op is inner else op for op in loop.body.ops)
                loop = replace(loop, bodies=(replace(loop.body, ops=ops),))
                return _started(loop, position, _GONE)
    return _started(_recorded(loop, position, name, keep=False), position, _GONE)


def _recorded(loop: Op, position: int, name: str, keep: bool) -> Op:
    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "jump" and op.attribute is loop.attribute:
            yield Op("py.record", (op.operands[position],), (), name, position=op.position)
            op = op if keep else _with_operand(op, position, _GONE)
        yield op

    return replace(loop, bodies=(rewrite(loop.body, rule),))


def _started(loop: Op, position: int, init: Value) -> Op:
    return _with_operand(loop, LOOPS[loop.kind][0] + position, init)


def _with_operand(op: Op, position: int, value: Value) -> Op:
    return replace(op, operands=(*op.operands[:position], value, *op.operands[position + 1 :]))
