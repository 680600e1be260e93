"""Partial inlining: a caller tests its callee's base cases itself, and calls only if none applies.

Most calls of a tree are at its leaves, and those then save and restore nothing. A call in a
loop is left as it is: that is a search, whose leaves are mostly dead ends and no base cases.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from liftgpu.ir.core import LOOPS, Block, Label, Op, Value
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import clone, rewrite
from liftgpu.specialise.recursion.continuations import Procedure

# What has no effect, so that the callee may do it again.
_REPEATABLE = frozenset({"load", "check", "scope", "if", "jump", "fault"})
_DEAREST = 4  # additions, for a primitive that is worth repeating
_MOST_OPERATIONS = 64
_MOST_CALLS = 8  # since what follows a call is then copied for each call before it


def inline_base_cases(procedures: Sequence[Procedure]) -> Sequence[Procedure]:
    if sum(op.kind == "call" for x in procedures for op in x.body.walk()) > _MOST_CALLS:
        return procedures
    tests = {x.label: test for x in procedures if (test := _base_cases(x))}

    def inlined(caller: Procedure) -> Procedure:
        loops = (op.body for op in caller.body.walk() if op.kind in LOOPS)
        in_loops = {op for body in loops for op in body.walk()}

        def rule(op: Op) -> Iterable[Op]:
            if op.kind == "call" and op.attribute in tests and op not in in_loops:
                return [_tested(op, caller.body.params[0], tests[op.attribute])]
            return [op]

        return replace(caller, body=rewrite(caller.body, rule))

    return list(map(inlined, procedures))


def _base_cases(procedure: Procedure) -> Block | None:
    """Return a scope that returns as the procedure does at once, and is left in other cases."""
    otherwise = Op("jump", attribute=Label())
    head = Block((), _head(procedure.body.ops, otherwise))
    if not (head.jumps_to(procedure.label) and head.jumps_to(otherwise.attribute)):
        return None
    if sum(1 for _ in head.walk()) > _MOST_OPERATIONS:
        return None
    return Block(procedure.body.params, (Op("scope", (), (), otherwise.attribute, (head,)),))


def _head(ops: Sequence[Op], otherwise: Op) -> tuple[Op, ...]:
    """End each path with `otherwise` as soon as it is sure to come to more than a base case."""
    kept: list[Op] = []
    for op in ops:
        is_cheap = op.kind in PRIMITIVES and PRIMITIVES[op.kind].cost <= _DEAREST
        if not (is_cheap or op.kind in _REPEATABLE):
            kept.append(otherwise)
            break
        bodies = tuple(Block((), _head(body.ops, otherwise)) for body in op.bodies)
        if op.kind == "scope" and not bodies[0].jumps_to(op.attribute):
            kept += bodies[0].ops
            break
        kept.append(replace(op, bodies=bodies))
    is_in_vain = Block((), tuple(kept)).escapes() == {otherwise.attribute}
    return (otherwise,) if is_in_vain else tuple(kept)


def _tested(call: Op, level: Value, test: Block) -> Op:
    """Return a scope with the call's results, which come from the test or else from the call."""
    done = Label()

    def redirect(op: Op) -> Iterable[Op]:
        return [replace(op, attribute=done) if op.attribute is call.attribute else op]

    arguments = dict(zip(test.params, (level, *call.operands), strict=True))
    inlined = clone(rewrite(test, redirect).ops, arguments)
    again = replace(call, results=tuple(Value(x.type) for x in call.results))
    body = Block((), (*inlined, again, Op("jump", again.results, attribute=done)))
    return Op("scope", (), call.results, done, (body,), call.position)
