"""Turn what a loop leaves in its variables into effects, so that iterations can run apart.

A reduction becomes `py.accumulate` or `py.extreme` at each update, and a contest an offer at each
win. Any other variable gets a `py.record` at the end of each iteration, and stays carried only if a
later iteration reads it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from liftgpu.analysis.carried import fold_updates, read_later
from liftgpu.analysis.contests import Contest, find_contests
from liftgpu.ir.model import LOOPS, Const, Function, Op, Value
from liftgpu.ir.rewrite import exchange, rewrite, splice, substitute
from liftgpu.ir.types import UNBOUND
from liftgpu.passes.contests import hold_contests, without_openings

_GONE = Const(UNBOUND)


def privatise(function: Function, kept: Collection[str] = ()) -> Function:
    """The variables that are `kept` are not taken for reductions or contests."""
    loop = next(op for op in function.body.ops if op.kind in LOOPS)
    new, read, settled = _reduced(loop, kept)
    for position, param in enumerate(loop.carried):
        if position in read:
            new = _recorded(new, position, param.name, new.inits[position])
        elif position not in settled:
            new = _last_value(new, position, param.name)
    return replace(function, body=exchange(function.body, loop, new))


def recurrences(loop: Op) -> set[str]:
    """The variables that later iterations read, other than in reductions and contests."""
    return {loop.carried[k].name for k in _reduced(loop, ())[1]}


def _reduced(loop: Op, kept: Collection[str]) -> tuple[Op, set[int], set[int]]:
    """The loop with those effects, the variables that it still reads, and those it has settled."""
    read, folded = read_later(loop), set()
    free = {k for k, param in enumerate(loop.carried) if param.name not in kept}
    for position in sorted(read & free):
        if updates := fold_updates(loop, position):
            loop = _accumulated(loop, position, updates)
            folded.add(position)

    def contests(loop: Op) -> tuple[list[Contest], set[int]]:
        found = find_contests(loop, (read & free) - folded, free - read)
        return found, {k for contest in found for k in contest.webs}

    found, contested = contests(loop)
    if (read & free) - folded - contested:
        opened, unset = without_openings(loop)
        if (more := contests(opened))[1] > contested and more[1] >= unset:
            loop, (found, contested) = opened, more
    return hold_contests(loop, found), read - folded - contested, folded | contested


def _accumulated(loop: Op, position: int, updates: dict[Op, int]) -> Op:
    """The variable's values all become None, which takes no room in a kernel."""
    init, name = loop.inits[position], loop.carried[position].name

    def effect(op: Op, place: int) -> Op:
        if op.kind == "py.call":
            operands = _with_operand(op, place, init).operands
            return Op("py.extreme", operands, (), (name, place - 1), position=op.position)
        operands = (init, op.operands[1 - place])
        return Op("py.accumulate", operands, (), (name, op.kind[3:]), position=op.position)

    body = splice(loop.body, {op: [effect(op, place)] for op, place in updates.items()})
    body = substitute(body, {op.result: Const(None) for op in updates})
    return _started(replace(loop, bodies=(body,)), position, Const(None))


def _last_value(loop: Op, position: int, name: str) -> Op:
    """Record the variable in the innermost loop that merely hands it on, so a nest can collapse."""
    param, end = loop.carried[position], loop.body.ops[-1]
    uses = loop.body.uses()
    for inner in loop.body.ops:
        if inner.kind == "py.for" and param in inner.inits:
            k = inner.inits.index(param)
            handed_on = loop.body.jumps_to(loop.attribute) == [end]
            handed_on = handed_on and end.operands[position] is inner.results[k]
            if handed_on and uses[param] == uses[inner.results[k]] == 1:
                new = _last_value(inner, k, name)
                loop = replace(loop, bodies=(exchange(loop.body, inner, new),))
                return _started(loop, position, _GONE)
    return _started(_recorded(loop, position, name, _GONE), position, _GONE)


def _recorded(loop: Op, position: int, name: str, start: Value) -> Op:
    """`start` is the variable before the loop if it is to stay carried, and else unbound."""

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "jump" and op.attribute is loop.attribute:
            yield Op("py.record", (op.operands[position], start), (), name, position=op.position)
            op = op if start is not _GONE else _with_operand(op, position, _GONE)
        yield op

    return replace(loop, bodies=(rewrite(loop.body, rule),))


def _started(loop: Op, position: int, init: Value) -> Op:
    return _with_operand(loop, LOOPS[loop.kind][0] + position, init)


def _with_operand(op: Op, position: int, value: Value) -> Op:
    return replace(op, operands=(*op.operands[:position], value, *op.operands[position + 1 :]))
