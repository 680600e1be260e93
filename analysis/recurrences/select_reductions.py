"""Variables that are assigned only when an iteration passes a test of their present values.

    if a[i] > best: best, where = a[i], i       a *select reduction*, such as an argmax
    if a[i] < a[least]: least = i
    if first < 0 and a[i] > 0: first = i        a *find-first*: nothing else in its test varies
    found = found or a[i] > 0

Such a test is a *gate*. An iteration that passes it in CPython would also pass it against the
values from before the loop. So every iteration can be tested against those, and the winner be
picked afterwards from those that passed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.ir.core import LOOPS, Block, Label, Op, Value

_MIRRORED = {"py.lt": "gt", "py.le": "ge", "py.gt": "lt", "py.ge": "le"}


@dataclass(frozen=True)
class Web:
    """The values that stand for one variable, and its place among the operands of jumps."""

    holders: set[Value]
    places: dict[Label, int]
    assignments: set[Op]  # the jumps that pass a new value


@dataclass(frozen=True)
class Gate:
    branch: Op
    arm: int  # the body of the branch that assigns
    variables: tuple[int, ...]  # all of which each of `wins` assigns
    wins: tuple[Op, ...]
    incumbent: Value  # for a find-first, the condition
    recipe: tuple[Op, ...]  # computes the incumbent from the variables and from invariants
    candidate: Value | None = None
    comparison: str = ""  # `candidate <comparison> incumbent` is the condition


@dataclass(frozen=True)
class SelectReduction:
    webs: dict[int, Web]
    gates: list[Gate]


def find_select_reductions(
    loop: Op, read: Collection[int], others: Collection[int]
) -> list[SelectReduction]:
    """Among carried variables that later iterations read, and others that they do not."""
    if not read:
        return []
    finder = _Finder(loop, read, others)
    groups: dict[tuple[int, ...], list[Gate]] = {}
    for op in loop.body.walk():
        if op.kind == "if" and (gate := finder.gate(op)):
            groups.setdefault(gate.variables, []).append(gate)
    select_reductions = (
        SelectReduction({k: finder.webs[k] for k in ks}, gates) for ks, gates in groups.items()
    )
    return list(filter(finder.is_sealed, select_reductions))


class _Finder:
    def __init__(self, loop: Op, read: Collection[int], others: Collection[int]) -> None:
        self._definitions = loop.body.definitions()
        self._inside = {p for op in (loop, *loop.body.walk()) for b in op.bodies for p in b.params}
        self._merges = merges = Merges(loop.body)
        webs = ((k, find_web(loop, k, merges)) for k in (*read, *others))
        self.webs = {k: web for k, web in webs if web}
        self._owners = {value: k for k, web in self.webs.items() for value in web.holders}
        self._slots: dict[Label, dict[int, int]] = {}  # the variable at each place of a label
        for k, web in self.webs.items():
            for label, place in web.places.items():
                self._slots.setdefault(label, {})[place] = k
        self._dependent = set(self._owners)
        for op in loop.body.walk():
            if not op.bodies and not self._dependent.isdisjoint(op.operands):
                self._dependent.update(op.results)

    def gate(self, branch: Op) -> Gate | None:
        if (condition := branch.operands[0]) not in self._dependent:
            return None
        for arm, (winning, losing) in enumerate((branch.bodies, branch.bodies[::-1])):
            if len(losing.ops) > 1 or not (found := self._wins(winning, losing.ops[0])):
                continue
            if (recipe := self._recipe(condition)) is not None:
                return Gate(branch, arm, *found, condition, recipe)
            test = self._definitions.get(condition)
            if test and test.kind == "py.truth":
                test = self._definitions.get(test.operands[0])
            if not test or test.kind not in _MIRRORED:
                return None
            a, b = test.operands
            sides = [(a, b, test.kind.removeprefix("py.")), (b, a, _MIRRORED[test.kind])]
            for candidate, incumbent, comparison in sides:
                recipe = self._recipe(incumbent)
                if incumbent in self._dependent and recipe is not None:
                    return Gate(branch, arm, *found, incumbent, recipe, candidate, comparison)
        return None

    def _wins(self, arm: Block, loss: Op) -> tuple[tuple[int, ...], tuple[Op, ...]] | None:
        """The variables and the jumps, if assigning those is all that sets the arm apart."""
        if loss.kind != "jump" or arm.escapes() != {loss.attribute}:
            return None
        label = loss.attribute
        owners = self._slots.get(label, {})
        changes = {}
        for jump in arm.jumps_to(label):
            pairs = enumerate(zip(jump.operands, loss.operands, strict=True))
            if changed := tuple(place for place, (a, b) in pairs if a != b):
                changes[jump] = changed
        ways = set(changes.values())
        if len(ways) != 1 or not owners.keys() >= set(changed := ways.pop()):
            return None
        variables = tuple(sorted(owners[place] for place in changed))
        if all(self.webs[k].assignments >= set(changes) for k in variables):
            return variables, tuple(changes)
        return None

    def _recipe(self, value: Value) -> tuple[Op, ...] | None:
        """The operations that make it, if they start from invariants and the variables alone."""
        ops: dict[Op, None] = {}

        def visit(value: Value) -> bool:
            if value in self._owners:
                return True
            if not (op := self._definitions.get(value)):
                return value not in self._inside
            if op in ops or (not op.bodies and all(map(visit, op.operands))):
                ops[op] = None
            return op in ops

        return tuple(ops) if visit(value) else None

    def is_sealed(self, select_reduction: SelectReduction) -> bool:
        """Whether the gates alone read and assign the variables, and all ask the same question."""
        gates = select_reduction.gates
        holders = {value for web in select_reduction.webs.values() for value in web.holders}
        wins = {jump for gate in gates for jump in gate.wins}
        if any(web.assignments != wins for web in select_reduction.webs.values()):
            return False
        if len(gates) > 1:
            asked = {self._owners.get(g.incumbent) if g.candidate else None for g in gates}
            if len(asked) > 1 or None in asked:
                return False
        readers = {op for gate in gates for op in self._tests(gate)}
        used = [
            x for g in gates for x in (g.incumbent, *(x for op in g.recipe for x in op.operands))
        ]
        if any(x in self._owners and x not in holders for x in used):
            return False
        derived = self._merges.holders(holders, {op.kind for op in readers} - {"if"}) - holders
        for value in holders | derived:
            passing = ("py.bound", "jump", *LOOPS) if value in holders else ("py.bound",)
            if any(
                op not in readers and op.kind not in passing for op in self._merges.users[value]
            ):
                return False
        return not any(gate.candidate in holders or gate.candidate in derived for gate in gates)

    def _tests(self, gate: Gate) -> Iterable[Op]:
        yield from (gate.branch, *gate.recipe)
        value = gate.branch.operands[0]
        while value is not gate.incumbent:
            yield (op := self._definitions[value])
            value = op.operands[0] if op.kind == "py.truth" else gate.incumbent


def find_web(loop: Op, position: int, merges: Merges) -> Web | None:
    """Return the variable's web, unless its value is copied to another or used once it is stale."""
    start = loop.carried[position]
    holders = merges.holders([start])
    merged = [merges.places[value] for value in holders if value in merges.places]
    places = dict([(loop.attribute, position), *merged])
    if len(places) <= len(merged):
        return None
    assignments, focus = set(), merges.focus(holders, loop.attribute)

    def follow(block: Block, current: Value, seen: dict[Label, Value]) -> bool:
        """`seen` has what was current on entering each scope or loop that does not merge it."""
        for op in focus[block]:
            used = [k for k, x in enumerate(op.operands) if x in holders]
            place = places.get(op.attribute) if isinstance(op.attribute, Label) else None
            if any(op.operands[k] is not current for k in used):
                return False
            if op.kind == "jump":
                if used not in ([], [place]) or seen.get(op.attribute, current) is not current:
                    return False
                if place is not None and not used:
                    assignments.add(op)
            elif op.kind in LOOPS and used != (
                [] if place is None else [LOOPS[op.kind][0] + place]
            ):
                return False
            elif place is None:
                inner = seen | {op.attribute: current} if isinstance(op.attribute, Label) else seen
                if not all(follow(body, current, inner) for body in op.bodies):
                    return False
            else:
                if not follow(op.body, op.carried[place] if op.kind in LOOPS else current, seen):
                    return False
                current = op.results[place] if op.results else current
        return True

    return Web(holders, places, assignments) if follow(loop.body, start, {}) else None
