"""Turn the select reductions that `analysis.recurrences.select_reductions` finds into effects.

Every test then reads the variables as they were before the loop. A win offers its values through
`py.contend` or `py.find_first`, with the incumbent as those values would make it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.recurrences.select_reductions import Gate, SelectReduction, find_web
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Value
from liftgpu.ir.rewrite import clone, rewrite, splice, substitute

_GONE = Const(None)
_OPENING = ("py.is", "py.eq", "py.lt")


def hold_select_reductions(
    loop: Op, select_reductions: Iterable[SelectReduction], openings: Mapping[Op, int]
) -> Op:
    """The variables' carried values all become None, which takes no room in a kernel."""
    offers: dict[Op, list[Op]] = {}
    asides: dict[Op, tuple[int, tuple[str, ...]]] = {}
    emptied: defaultdict[Label, list[int]] = defaultdict(list)
    starts: dict[Value, Value] = {}
    for select_reduction in select_reductions:
        for k, web in select_reduction.webs.items():
            starts.update(dict.fromkeys(web.holders, loop.inits[k]))
            for label, place in web.places.items():
                emptied[label].append(place)
        for gate in select_reduction.gates:
            asides[gate.branch] = gate.arm, tuple(loop.carried[k].name for k in gate.variables)
            offers.update(
                {
                    win: [
                        *_closed(select_reduction, win, openings),
                        *_offer(loop, select_reduction, gate, win),
                    ]
                    for win in gate.wins
                }
            )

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


def _closed(select_reduction: SelectReduction, win: Op, openings: Mapping[Op, int]) -> Iterator[Op]:
    """A win must not make the test of an opening true again."""
    for test, k in openings.items():
        if web := select_reduction.webs.get(k):
            new = win.operands[web.places[win.attribute]]
            yield (again := replace(test, operands=(new, test.operands[1]), results=(Value(),)))
            yield Op("py.never", again.results, position=test.position)


def _offer(loop: Op, select_reduction: SelectReduction, gate: Gate, win: Op) -> Iterator[Op]:
    new = {k: win.operands[web.places[win.attribute]] for k, web in select_reduction.webs.items()}
    values = {holder: new[k] for k, web in select_reduction.webs.items() for holder in web.holders}
    names = tuple(loop.carried[k].name for k in new)
    for op in clone(gate.recipe, values):
        yield Op("py.steady", op.operands, (), names[0], position=op.position)
        yield op
    operands = (values.get(gate.incumbent, gate.incumbent), *new.values())
    if gate.candidate:
        attribute = (names, gate.comparison, gate.arm == 0)
        yield Op(
            "py.contend",
            (gate.candidate, gate.incumbent, *operands),
            (),
            attribute,
            position=win.position,
        )
    else:
        yield Op("py.find_first", operands, (), (names, gate.arm == 0), position=win.position)


def without_openings(loop: Op) -> tuple[Op, dict[Op, int]]:
    """Leave to CPython the first win of `best is None or x > best`, or of `k < 0 or`, `i == 0 or`.

    The code after the test then belongs to the comparison alone, which may make that a gate. The
    result is right only if the variables whose tests are returned with it are in select reductions.
    """
    definitions, merges = loop.body.definitions(), Merges(loop.body)
    owners = {x: k for k, param in enumerate(loop.carried) for x in merges.holders([param])}
    index = loop.body.params[0] if loop.kind == "py.for" else None
    openings: dict[Op, int] = {}

    def opens(branch: Op) -> bool:
        test = definitions.get(branch.operands[0])
        if test and test.kind == "py.truth":
            test = definitions.get(test.operands[0])
        if not test or test.kind not in _OPENING or not isinstance(test.operands[1], Const):
            return False
        if test.operands[0] in owners:
            openings[test] = owners[test.operands[0]]
        return test in openings or (test.kind == "py.eq" and test.operands[0] is index)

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

    def of_start(test: Op, k: int) -> Iterator[Op]:
        if test.kind == "py.is":
            yield Op("py.unset", loop.inits[k : k + 1], (), loop.carried[k].name, (), test.position)
        yield replace(test, operands=(loop.inits[k], test.operands[1]))

    straight = rewrite(Block((), (loop,)), rule)
    return splice(straight, {op: of_start(op, k) for op, k in openings.items()}).ops[0], openings


def without_idle_reads(loop: Op, positions: Iterable[int]) -> tuple[Op, set[int]]:
    """For `x = y if c else x` and `ok = c and ok`, which read a variable only to keep its value."""
    merges, idle = Merges(loop.body), set()
    tests: dict[Op, list[Op]] = {}
    for k in positions:
        users = [op for x in merges.holders([loop.carried[k]]) for op in merges.users[x]]
        if all(op.kind in ("py.bound", "jump", *LOOPS) for op in users) and find_web(
            loop, k, merges
        ):
            idle.add(k)
            bound = (op for op in users if op.kind == "py.bound")
            tests.update({op: [replace(op, operands=(loop.inits[k],))] for op in bound})
    return replace(loop, bodies=(splice(loop.body, tests),)), idle
