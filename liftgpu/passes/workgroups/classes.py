"""Give one value to a variable that starts as an int, and that items make a float.

After `best = 0`, the loop carries a float and a *flag* that says that it is still the int. Each use
has two forms, `select(flag, 0.0 < x, best < x)`, which hides that it is a sum or an extreme. If the
float starts as that number, the second form serves for both, and only the class needs the flag.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.workgroups.threads import is_items
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import FALSE, TRUE, Block, Const, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.passes.cleanup import clean

_Copies = dict[
    Value, Value
]  # of a carried value, each with the flag that says that it is unchanged


def merge_classes(kernel: Kernel) -> Kernel:
    same: dict[Value, Value] = {}

    def rule(loop: Op) -> Iterable[Op]:
        after, inits = [], loop.inits if is_items(loop) else ()
        for flag, place in itertools.permutations(range(len(inits)), 2):
            is_likely = inits[flag] == TRUE and inits[place].type.is_float
            if not (is_likely and (found := _second_forms(loop, flag, place))):
                continue
            start, forms = found
            same.update(forms)
            old, new = loop.results[place], Value(start.type, loop.results[place].name)
            after.append(Op("select", (loop.results[flag], inits[place], new), (old,)))
            operands = _with(loop.operands, 3 + place, start)
            loop = replace(loop, operands=operands, results=_with(loop.results, place, new))
        return loop, *after

    body = rewrite(kernel.body, rule)
    return clean(replace(kernel, body=substitute(body, same))) if same else kernel


def _with(values: Sequence[Value], position: int, new: Value) -> tuple[Value, ...]:
    return (*values[:position], new, *values[position + 1 :])


def _second_forms(loop: Op, flag: int, place: int) -> tuple[Const, dict[Value, Value]] | None:
    """Return the float's new start and what replaces each select, if nothing else reads it."""
    if not (copies := _copies(loop, flag, place)):
        return None
    users, definitions = Merges(loop.body).users, loop.body.definitions()
    ints = [
        (init, _copies(loop, flag, k))
        for k, init in enumerate(loop.inits)
        if isinstance(init, Const) and init.type.is_integer
    ]

    def under(condition: Value, value: Value) -> Value:
        """The value where this flag is set, so that the int is still what it was."""
        if (op := definitions.get(value)) and op.kind == "convert":
            for init in (x for x, own in ints if own.get(op.operands[0]) is condition):
                return Builder().convert(init, value.type)
        return value

    starts, forms = set[Value](), {}
    for copy, condition in copies.items():
        for use in (op for op in users[copy] if op.kind != "jump"):
            if use.kind not in PRIMITIVES:
                return None
            if use.result in copies:
                continue
            is_direct = use.kind == "select"
            second = copy if is_direct else use.result
            for select in [use] if is_direct else users[second]:
                if select.kind != "select" or select.operands[::2] != (condition, second):
                    return None
                pairs = [(select.operands[1], copy)]
                if not is_direct:
                    if not (first := definitions.get(select.operands[1])) or first.kind != use.kind:
                        return None
                    pairs = list(zip(first.operands, use.operands, strict=True))
                if any(a != b for a, b in pairs if b is not copy):
                    return None
                starts.update(under(condition, a) for a, b in pairs if b is copy)
                forms[select.result] = second
    match list(starts):
        case [Const() as start]:
            return start, forms
    return None


def _copies(loop: Op, flag: int, place: int) -> _Copies:
    """Follow a carried value through branches. Empty unless each change clears the flag."""
    copies = {loop.carried[place]: loop.carried[flag]}

    def are_paired(condition: Value, value: Value) -> bool:
        return copies.get(value, FALSE) == condition

    def merge(result: Value, ways: dict[Value, Sequence[Value]]) -> bool:
        """`ways` has what it and the values that are merged with it are on each way there."""
        if copies.keys().isdisjoint(ways[result]):
            return True
        for condition in (x for x in ways if all(map(are_paired, ways[x], ways[result]))):
            copies[result] = condition
        return result in copies

    def follow(block: Block) -> bool:
        return all(all(map(follow, op.bodies)) and passes(op, block) for op in block.ops)

    def passes(op: Op, block: Block) -> bool:
        if op.kind == "scope":
            columns = zip(*(x.operands for x in op.body.jumps_to(op.attribute)), strict=True)
            ways: dict[Value, Sequence[Value]] = dict(zip(op.results, columns, strict=False))
            return all(merge(result, ways) for result in ways)
        if op.kind == "select" and copies.get(op.operands[2]) is not op.operands[0]:
            twins = (x for x in block.ops if x.kind == "select" and x.operands[0] is op.operands[0])
            return merge(op.result, {x.result: x.operands[1:] for x in twins})
        if op.kind == "jump" and op.attribute is loop.attribute:
            is_alone = copies.keys().isdisjoint(_with(op.operands, place, FALSE))
            return is_alone and are_paired(op.operands[flag], op.operands[place])
        return op.kind != "jump" or op.attribute in scopes or copies.keys().isdisjoint(op.operands)

    scopes = {op.attribute for op in loop.body.walk() if op.kind == "scope"}
    return copies if follow(loop.body) else {}
