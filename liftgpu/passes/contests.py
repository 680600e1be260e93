"""Turn the contests that `analysis.contests` finds into effects.

Every test then reads the variables as they were before the loop. A win offers its values through
`py.contend` or `py.latch`, with the incumbent as those values would make it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from liftgpu.analysis.carried import Merges
from liftgpu.analysis.contests import Contest, Gate
from liftgpu.ir.model import LOOPS, Block, Const, Label, Op, Value
from liftgpu.ir.rewrite import clone, rewrite, splice, substitute

_GONE = Const(None)


def hold_contests(loop: Op, contests: Iterable[Contest]) -> Op:
    """The variables' carried values all become None, which takes no room in a kernel."""
    offers: dict[Op, list[Op]] = {}
    asides: dict[Op, tuple[int, tuple[str, ...]]] = {}
    emptied: defaultdict[Label, list[int]] = defaultdict(list)
    starts: dict[Value, Value] = {}
    for contest in contests:
        for k, web in contest.webs.items():
            starts.update(dict.fromkeys(web.holders, loop.inits[k]))
            for label, place in web.places.items():
                emptied[label].append(place)
        for gate in contest.gates:
            asides[gate.branch] = gate.arm, tuple(loop.carried[k].name for k in gate.variables)
            offers.update({win: list(_offer(loop, contest, gate, win)) for win in gate.wins})

    def convert(op: Op) -> Iterator[Op]:
        yield from offers.get(op, ())
        bodies = [Block(b.params, tuple(x for o in b.ops for x in convert(o))) for b in op.bodies]
        if op in asides:
            arm, names = asides[op]
            bodies[arm] = Block((), (Op("py.aside", (), (), names, (bodies[arm],), op.position),))
        operands = list(op.operands)
        if op.kind == "jump" or op.kind in LOOPS:
            for place in emptied[op.attribute]:
                operands[place + (LOOPS[op.kind][0] if op.kind in LOOPS else 0)] = _GONE
        yield replace(op, operands=tuple(operands), bodies=tuple(bodies))

    (new,) = convert(loop)
    return replace(new, bodies=(substitute(new.body, starts),))


def _offer(loop: Op, contest: Contest, gate: Gate, win: Op) -> Iterator[Op]:
    new = {k: win.operands[web.places[win.attribute]] for k, web in contest.webs.items()}
    values = {holder: new[k] for k, web in contest.webs.items() for holder in web.holders}
    names = tuple(loop.carried[k].name for k in new)
    for op in clone(gate.recipe, values):
        if op.kind in ("py.getitem", "py.call"):
            yield Op("py.steady", op.operands[:1], (), names[0], position=op.position)
        yield op
    operands = (values.get(gate.incumbent, gate.incumbent), *new.values())
    if gate.candidate:
        attribute = (names, gate.comparison, gate.arm == 0)
        yield Op("py.contend", (gate.candidate, *operands), (), attribute, position=win.position)
    else:
        yield Op("py.latch", operands, (), (names, gate.arm == 0), position=win.position)


def without_openings(loop: Op) -> tuple[Op, set[int]]:
    """Leave to CPython the first win of `best is None or x > best`, or of `i == 0 or x > best`.

    The code after the test then belongs to the comparison alone, which may make that a gate. The
    result is right only if the variables returned with it are in contests, and so never None again.
    """
    definitions, merges = loop.body.definitions(), Merges(loop.body)
    owners = {x: k for k, param in enumerate(loop.carried) for x in merges.holders([param])}
    index = loop.body.params[0] if loop.kind == "py.for" else None
    unset: dict[Op, int] = {}

    def opens(branch: Op) -> bool:
        test = definitions.get(branch.operands[0])
        if test and test.kind == "py.truth":
            test = definitions.get(test.operands[0])
        if test and test.kind == "py.eq" and test.operands[0] is index:
            return isinstance(test.operands[1], Const)
        if (
            test
            and test.kind == "py.is"
            and test.operands[1] == _GONE
            and test.operands[0] in owners
        ):
            unset[test] = owners[test.operands[0]]
        return test in unset

    def straighten(block: Block) -> Block:
        for at, op in enumerate(block.ops):
            if op.kind != "scope" or op.results or (branch := op.body.ops[-1]).kind != "if":
                continue
            first, *others = op.body.jumps_to(op.attribute)
            if len(others) == 1 and branch.bodies[0].ops == (first,) and opens(branch):
                ways = {first: (Op("fault"),), others[0]: block.ops[at + 1 :]}
                return Block(block.params, (*block.ops[:at], *splice(op.body, ways).ops))
        return block

    def rule(op: Op) -> Iterable[Op]:
        return (replace(op, bodies=tuple(map(straighten, op.bodies))) if op.bodies else op,)

    straight = rewrite(Block((), (loop,)), rule)
    tests = {
        op: [
            replace(op, kind="py.unset", operands=(loop.inits[k],), attribute=loop.carried[k].name)
        ]
        for op, k in unset.items()
    }
    return splice(straight, tests).ops[0], set(unset.values())
