"""Says which loops of a function could run in parallel, from a trace of one call.

It shares nothing with the compiler, so it can judge the compiler. Its verdicts hold for the
arguments given: a dependence that this call does not exercise is not seen.
"""

from __future__ import annotations

import ast
import enum
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bench.loops.instrument import Untraceable
from bench.loops.suite import Program
from bench.loops.tracer import TEXT, Entry, Node, Tracer

ASSOCIATIVE = frozenset({"+", "*", "&", "|", "^", "and", "or", "min", "max"})


class Kind(enum.IntEnum):
    INDEPENDENT = 0
    """Nothing passes between iterations, induction variables and last values aside."""
    PRIVATE = 1
    """Iterations share only elements that each writes before it reads them."""
    REDUCTION = 2
    """Values pass through one associative operator per location, and have no other use."""
    SCAN = 3
    """The running value is also read, or moves from element to element, without feeding back."""
    ACYCLIC = 4
    """Other dependences exist, but on no cycle of statements: distribution removes them."""
    ORDERED = 5


@dataclass(frozen=True)
class Loop:
    line: int
    variable: str
    kind: Kind
    names: tuple[str, ...]


def classify(program: Program) -> dict[int, Loop]:
    """The loops of the program's own function that the call reaches, by line."""
    tracer = Tracer()
    tracer.run(program.function, program.arguments())
    return _loops(tracer)


def classify_source(
    source: str,
    name: str,
    arguments: Sequence[Any] | Callable[[], Sequence[Any]],
    namespace: Mapping[str, Any] | None = None,
) -> dict[int, Loop]:
    """The same for a function in a text. If it raises, the iterations that ran are judged.

    The text may define helpers. Decorators are ignored, and array arguments are written to.
    """
    module = ast.parse(source)
    definitions = {each.lineno: each for each in module.body if isinstance(each, ast.FunctionDef)}
    for definition in definitions.values():
        definition.decorator_list = []
    scope = dict(namespace or {})
    exec(compile(module, TEXT, "exec"), scope)
    function, values = scope[name], arguments() if callable(arguments) else arguments
    tracer = Tracer(definitions)
    try:
        tracer.run(function, values)
    except Exception as error:
        if isinstance(error, Untraceable) or not tracer.started:
            raise
    return _loops(tracer)


def _loops(tracer: Tracer) -> dict[int, Loop]:
    loops: dict[int, Loop] = {}
    for entry in tracer.entries:
        known = loops.get(entry.line) or Loop(entry.line, entry.variable, Kind.INDEPENDENT, ())
        run = _Run(tracer.nodes, entry)
        kind = known.kind if known.kind is Kind.ORDERED else max(known.kind, run.kind())
        names = tuple(sorted(run.names().union(known.names)))
        loops[entry.line] = Loop(entry.line, entry.variable, kind, names)
    return dict(sorted(loops.items()))


def _is_element(location: Hashable) -> bool:
    return isinstance(location, int)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


class _Run:
    """One entry to a loop, and the locations on which its iterations conflict.

    Those in `scratch` are always written before they are read; those in `shared` are not.
    """

    def __init__(self, nodes: Sequence[Node], entry: Entry) -> None:
        self.entry = entry
        self.iterations = [nodes[a:b] for a, b in pairwise([*entry.starts, entry.end])]
        self.accesses: dict[Hashable, list[tuple[int, Node]]] = defaultdict(list)
        self.steps: dict[Hashable, dict[int, Node]] = defaultdict(dict)  # last write by iteration
        exposed, carried = set(), set()
        for number, iteration in enumerate(self.iterations):
            for node in iteration:
                if node.location is None:
                    continue
                self.accesses[node.location].append((number, node))
                if node.op == "write":
                    self.steps[node.location][number] = node
                elif not node.source or node.source.time < entry.starts[number]:
                    exposed.add(node.location)
                    if node.location in self.steps:
                        carried.add(node.location)
        elements = {
            at
            for at in self.steps
            if _is_element(at) and self.accesses[at][0][0] != self.accesses[at][-1][0]
        }
        variables = {at for at in carried - elements if not self.is_induction(at)}
        self.scratch = elements - exposed
        self.shared = (elements & exposed) | variables

    def names(self) -> set[str]:
        involved = self.scratch | self.shared
        return {node.name for at in involved for _, node in self.accesses[at]} - {""}

    def kind(self) -> Kind:
        if self.shared:
            return _Dependences(self).kind()
        return Kind.PRIVATE if self.scratch else Kind.INDEPENDENT

    def causes(self, node: Node) -> Iterator[Node]:
        """What a node depends on, given that the loop has not ended."""
        if self.entry not in node.leaves:
            yield from node.inputs
        if node.guard:
            yield node.guard
        if node.op == "read" and node.source:
            yield node.source

    def is_induction(self, variable: Hashable) -> bool:
        steps = self.steps[variable]
        latest = next(node for _, node in self.accesses[variable] if node.op == "write").source
        if latest is None:
            return False
        writes = [latest]
        for number in range(len(self.iterations) - (not self.entry.exhausted)):
            writes.append(steps.get(number, writes[-1]))
        if not all(_is_integer(write.value) for write in writes):
            return False
        amounts = {int(b.value) - int(a.value) for a, b in pairwise(writes)}
        return len(amounts) == 1 and not self.depends_on_data(writes)

    def depends_on_data(self, nodes: Iterable[Node]) -> bool:
        pending, seen = list(nodes), set()
        while pending:
            node = pending.pop()
            if node.time >= self.entry.starts[0] and node not in seen:
                if _is_element(node.location):
                    return True
                seen.add(node)
                pending += self.causes(node)
        return False


class _Taint(NamedTuple):
    """Which shared locations, as the iteration found them, a value comes from: a bit for each."""

    pure: int = 0  # once, and through `op` alone
    op: str | None = None
    mixed: int = 0  # in any other way
    rival: int = 0  # as the best so far, in the test of a minimum or maximum

    @property
    def all(self) -> int:
        return self.pure | self.mixed | self.rival


CLEAN = _Taint()


def _combine(op: str | None, operands: Iterable[_Taint], others: Iterable[_Taint]) -> _Taint:
    """With no operator, the one operand is copied."""
    pure = mixed = rival = 0
    for each in operands:
        op = op or each.op
        mixed |= each.mixed | (pure & each.pure if each.op in (None, op) else each.pure)
        pure |= each.pure
        rival |= each.rival
    for each in others:
        mixed |= each.pure | each.mixed
        rival |= each.rival
    return _Taint(pure & ~mixed, op, mixed, rival)


class _Edge(NamedTuple):
    before: Node
    after: Node
    distance: int


class _Dependences:
    """Tells apart the kinds of a run that has shared locations."""

    def __init__(self, run: _Run) -> None:
        self.run = run
        self.bits = {at: 1 << position for position, at in enumerate(run.shared)}
        self.taints: dict[Node, _Taint] = {}
        for iteration, start in zip(run.iterations, run.entry.starts, strict=True):
            for node in iteration:
                if (taint := self.derive(node, start)).all:
                    self.taints[node] = taint
        self.carried = [edge for at in run.shared for edge in self.edges(at) if edge.distance]
        self.component = self.components()
        self.written_in: dict[int, int] = defaultdict(int)
        for at, bit in self.bits.items():
            for write in run.steps[at].values():
                self.written_in[self.component[write.statement]] |= bit

    def kind(self) -> Kind:
        steps = self.run.steps
        running = self.accumulators()
        if any(self.feeds_back(write) for at in running for write in steps[at].values()):
            return Kind.ORDERED
        others = [edge for edge in self.carried if edge.after.location not in running]
        cycles = defaultdict(list)
        for edge in others:
            if self.component[edge.before.statement] == self.component[edge.after.statement]:
                cycles[self.component[edge.after.statement]].append(edge)
        if not all(self.is_chain(component, edges) for component, edges in cycles.items()):
            return Kind.ORDERED
        links = {edge.before.statement for edges in cycles.values() for edge in edges}
        loose = [
            edge
            for edge in others
            if edge.after.op == "write"
            or not (edge.before.statement in links or edge.before.role == "companion")
        ]
        if any(edge.distance > 1 and not _is_element(edge.after.location) for edge in loose):
            return Kind.ORDERED  # a variable that holds its value cannot be expanded
        if loose or not all(self.accumulates(w) for at in running for w in steps[at].values()):
            return Kind.ACYCLIC
        return Kind.SCAN if others or self.is_observed(running) else Kind.REDUCTION

    def derive(self, node: Node, start: int) -> _Taint:
        def of(other: Node | None) -> _Taint:
            return self.taints.get(other, CLEAN) if other and other.time >= start else CLEAN

        def held() -> _Taint:
            if node.source and node.source.time >= start:
                return of(node.source)
            return _Taint(self.bits.get(node.location, 0))

        inputs = [] if self.run.entry in node.leaves else [of(each) for each in node.inputs]
        guard = of(node.guard)
        if node.op == "read":
            return _combine(None, [held()], inputs)
        if node.op == "write" and node.role in ASSOCIATIVE:
            return _combine(node.role, [held(), inputs[0]], [*inputs[1:], guard._replace(rival=0)])
        if guard.all:
            guard = _Taint(mixed=guard.all)
        if node.op in ("write", "return"):
            return _combine(None, inputs[:1], [*inputs[1:], guard])
        if node.op == "incumbent":
            return _Taint(rival=inputs[0].all)
        if node.op == "choose":
            return _combine(None, inputs[1:], inputs[:1])
        if node.op == "-":
            return _combine("+", inputs[:1], inputs[1:])
        if node.op in ASSOCIATIVE:
            return _combine(node.op, inputs, ())
        return _combine(None, (), [*inputs, guard])

    def taint(self, node: Node) -> _Taint:
        return self.taints.get(node, CLEAN)

    def edges(self, location: Hashable) -> Iterator[_Edge]:
        """Variables can be renamed, so only elements have anti and output dependences."""
        write: list[tuple[int, Node]] = []
        reads: list[tuple[int, Node]] = []
        for number, node in self.run.accesses[location]:
            if node.op == "read":
                earlier = write
                reads.append((number, node))
            else:
                earlier = write + reads if _is_element(location) else []
                write, reads = [(number, node)], []
            for then, other in earlier:
                yield _Edge(other, node, number - then)

    def components(self) -> dict[int, int]:
        """For each statement, the least statement on a cycle with it."""
        run = self.run
        edges = [edge for at in run.steps for edge in self.edges(at) if not edge.distance]
        arrows = {(e.before.statement, e.after.statement) for e in edges + self.carried}
        exits: set[int] = set()
        for iteration, start in zip(run.iterations, run.entry.starts, strict=True):
            for node in iteration:
                arrows.add((node.statement, node.statement))
                if run.entry in node.leaves:
                    exits.update((node.statement, node.inputs[0].statement))
                for cause in run.causes(node):
                    if cause.time >= start:
                        arrows.add((cause.statement, node.statement))
        reach: dict[int, set[int]] = defaultdict(set)
        for before, after in arrows:
            reach[before].add(after)
        for statement in exits:
            reach[statement].update(reach)
        for middle in reach:
            for reached in reach.values():
                if middle in reached:
                    reached |= reach[middle]
        return {a: min(b for b in reach[a] if a in reach[b]) for a in reach}

    def accumulates(self, write: Node) -> bool:
        return bool(self.taint(write).pure & self.bits[write.location])

    def accumulators(self) -> set[Hashable]:
        """The locations that one operator updates, after a first write that may be anything."""
        found = {}
        for at in self.run.shared:
            writes = list(self.run.steps[at].values())
            updates = [write for write in writes if self.accumulates(write)]
            operators = {self.taint(write).op for write in updates} - {None}
            if updates and updates in (writes, writes[1:]) and len(operators) <= 1:
                found[at] = writes
        # A lone `a[i] += x` starts no running value, unless that statement does so elsewhere.
        repeated = {w.statement for writes in found.values() if writes[1:] for w in writes}
        return {
            at
            for at, (first, *_) in found.items()
            if not _is_element(at) or first.role or first.statement in repeated
        }

    def feeds_back(self, write: Node) -> bool:
        cycle = self.written_in[self.component[write.statement]]
        return bool(self.taint(write).all & cycle & ~self.bits[write.location])

    def is_chain(self, component: int, edges: Sequence[_Edge]) -> bool:
        """Whether a cycle only hands a running value on, each element to one later element."""
        if len({(edge.distance, edge.before.statement) for edge in edges}) > 1:
            return False
        if any(e.after.op == "write" or not _is_element(e.after.location) for e in edges):
            return False
        sources = 0
        for edge in edges:
            sources |= self.bits[edge.after.location]
        passed, operators = 0, set()
        for at, steps in self.run.steps.items():
            for write in steps.values() if _is_element(at) or at in self.bits else ():
                taint = self.taint(write)
                initial = self.bits.get(at, 0) if len(steps) == 1 else 0  # a[i] += a[i - 1]
                origin = taint.all & self.written_in[component] & ~initial
                if origin and self.component[write.statement] == component:
                    if write.statement != edges[0].before.statement or origin.bit_count() > 1:
                        return False
                    if origin & (passed | ~taint.pure):
                        return False
                    passed |= origin
                    operators.add(taint.op)
        return bool(passed & sources) and len(operators) == 1 and None not in operators

    def is_observed(self, running: Iterable[Hashable]) -> bool:
        """Whether a running value goes anywhere but back into its location."""
        mask = sum(self.bits[at] for at in running)
        for node, taint in self.taints.items():
            own = self.bits.get(node.location, 0)
            if node.op == "test":
                used = taint.mixed
            elif node.op != "write" or (node.role == "companion" and not own):
                used = 0
            elif own or _is_element(node.location):
                used = taint.all & ~own
            else:
                used = taint.mixed
            if used & mask:
                return True
        return False
