"""Turn what a loop leaves in its variables into effects, so that iterations can run apart.

A reduction becomes `py.accumulate` or `py.extreme` at each update, and a select reduction an offer
at each win. Any other variable gets a `py.record` at the end of each iteration, and stays carried
only if a later iteration reads it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from liftgpu.analysis.recurrences.carried import Merges, fold_updates, read_later
from liftgpu.analysis.recurrences.select_reductions import SelectReduction, find_select_reductions
from liftgpu.ir.core import LOOPS, Const, Function, Op, Value
from liftgpu.ir.rewrite import exchange, rewrite, splice, substitute
from liftgpu.ir.types import UNBOUND
from liftgpu.passes.parallelise.select_reductions import (
    hold_select_reductions,
    without_idle_reads,
    without_openings,
)

_GONE = Const(UNBOUND)


def privatise(function: Function, kept: Collection[str] = ()) -> Function:
    """The variables that are `kept` are not taken for reductions or select reductions."""
    loop = next(op for op in function.body.ops if op.kind in LOOPS)
    new, read, settled = _reduced(loop, kept)
    new = _recorded(new, {k: loop.carried[k].name for k in sorted(read)}, keep=True)
    others = {k: param.name for k, param in enumerate(loop.carried) if k not in read | settled}
    new = _last_values(new, others)
    return replace(function, body=exchange(function.body, loop, new))


def recurrences(loop: Op) -> set[str]:
    """The variables that later iterations read, other than in reductions and select reductions."""
    return {loop.carried[k].name for k in _reduced(loop, ())[1]}


def _reduced(loop: Op, kept: Collection[str]) -> tuple[Op, set[int], set[int]]:
    """The loop with those effects, the variables that it still reads, and those it has settled."""
    merges = Merges(loop.body)
    read = read_later(loop, merges)
    free = {k for k, param in enumerate(loop.carried) if param.name not in kept}
    reductions = {k: ops for k in sorted(read & free) if (ops := fold_updates(loop, k, merges))}
    # In `s + t`, which two variables both take for their update, neither is a mere term.
    claims = Counter(op for updates in reductions.values() for op in updates)
    reductions = {
        k: updates for k, updates in reductions.items() if all(claims[op] == 1 for op in updates)
    }
    loop, reduced = _accumulated(loop, reductions), set(reductions)
    loop, idle = without_idle_reads(loop, sorted((read & free) - reduced))
    read -= idle

    def select_reductions(loop: Op) -> tuple[list[SelectReduction], set[int]]:
        found = find_select_reductions(loop, (read & free) - reduced, free - read)
        return found, {k for select_reduction in found for k in select_reduction.webs}

    (found, selected), openings = select_reductions(loop), {}
    if (read & free) - reduced - selected:
        opened, tests = without_openings(loop)
        if (more := select_reductions(opened))[1] > selected and more[1].issuperset(tests.values()):
            loop, (found, selected), openings = opened, more, tests
    return (
        hold_select_reductions(loop, found, openings),
        read - reduced - selected,
        reduced | selected,
    )


def _accumulated(loop: Op, reductions: Mapping[int, Mapping[Op, int]]) -> Op:
    """The variables' values all become None, which takes no room in a kernel."""

    def effect(position: int, op: Op, place: int) -> Op:
        init, name = loop.inits[position], loop.carried[position].name
        if op.kind == "py.call":
            operands = _with_operands(op, {place: init}).operands
            return Op("py.extreme", operands, (), (name, place - 1), position=op.position)
        operands = (init, op.operands[1 - place])
        return Op("py.accumulate", operands, (), (name, op.kind[3:], place), position=op.position)

    effects = {
        op: [effect(k, op, place)] for k in reductions for op, place in reductions[k].items()
    }
    body = substitute(splice(loop.body, effects), {op.result: Const(None) for op in effects})
    return _started(replace(loop, bodies=(body,)), reductions, Const(None))


def _last_values(loop: Op, names: Mapping[int, str]) -> Op:
    """Record each in the innermost loop that merely hands it on, so that a nest can collapse."""
    end, uses, here = loop.body.ops[-1], loop.body.uses(), dict(names)
    nested = [op for op in loop.body.ops if op.kind == "py.for"]
    for inner in nested if loop.body.jumps_to(loop.attribute) == [end] else ():
        handed_on = {}
        for position in list(here):
            if (param := loop.carried[position]) in inner.inits:
                result = inner.results[k := inner.inits.index(param)]
                if end.operands[position] is result and uses[param] == uses[result] == 1:
                    handed_on[k] = here.pop(position)
        if handed_on:
            loop = replace(
                loop, bodies=(exchange(loop.body, inner, _last_values(inner, handed_on)),)
            )
    return _started(_recorded(loop, here, keep=False), names, _GONE)


def _recorded(loop: Op, names: Mapping[int, str], keep: bool) -> Op:
    """With `keep`, the variables also stay carried."""

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "jump" and op.attribute is loop.attribute:
            for k, name in names.items():
                operands = (op.operands[k], loop.inits[k] if keep else _GONE)
                yield Op("py.record", operands, (), name, position=op.position)
            op = op if keep else _with_operands(op, dict.fromkeys(names, _GONE))
        yield op

    return replace(loop, bodies=(rewrite(loop.body, rule),))


def _started(loop: Op, positions: Iterable[int], init: Value) -> Op:
    return _with_operands(loop, {LOOPS[loop.kind][0] + k: init for k in positions})


def _with_operands(op: Op, new: Mapping[int, Value]) -> Op:
    return replace(op, operands=tuple(new.get(k, x) for k, x in enumerate(op.operands)))
