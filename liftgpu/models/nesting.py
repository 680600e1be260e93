"""From flat blocks back to scopes and loops, since Python has no jumps.

Each block is placed at its immediate dominator, after a scope that its predecessors jump out of. A
value may then be read outside the body that defines it, which is right for Python's variables but
breaks the rules for a model. So the result is only ever translated.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from liftgpu.analysis.cfg.flow import Flow
from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.models.lifting.operations import blocks_of, successors


def nest(body: Block, repeats: dict[Label, Label] | None = None) -> Block:
    """`repeats` has the label of each loop that is open, by that of its first block."""
    repeats = {} if repeats is None else repeats
    if None in blocks_of(body):
        return Block(body.params, tuple([_copy(op, repeats) for op in body.ops]))
    return Block(body.params, tuple(_Nester(body, repeats).code(0)))


def _copy(op: Op, repeats: dict[Label, Label]) -> Op:
    if op.kind == "jump":
        return replace(op, attribute=repeats.get(op.attribute, op.attribute))
    if op.kind in ("branch", "next"):
        item = [Value()] if op.kind == "next" else []
        arms = [
            [_copy(_jump(op, x, *given), repeats)]
            for x, given in zip(op.attribute, (item, []), strict=True)
        ]
        return _choice(op, item, *arms)
    return replace(op, bodies=tuple([nest(x, repeats) for x in op.bodies])) if op.bodies else op


def _jump(source: Op, label: Label, *operands: Value) -> Op:
    return Op("jump", operands, (), label, (), source.position)


def _choice(op: Op, item: list[Value], first: list[Op], second: list[Op]) -> Op:
    """A `next` that heads no loop of its own is a loop whose body never comes back."""
    if op.kind == "next":
        once = Op("py.for", op.operands, (), Label(), (Block(tuple(item), tuple(first)),))
        return Op("loop", (), (), Label(), (Block((), (once, *second)),), op.position)
    arms = Block((), tuple(first)), Block((), tuple(second))
    return Op("if", op.operands, (), None, arms, op.position)


class _Nester:
    def __init__(self, body: Block, repeats: dict[Label, Label]) -> None:
        self._repeats = repeats
        self._labels, self._blocks = list(body.ops[0].attribute), list(body.ops[0].bodies)
        self._numbers = {label: n for n, label in enumerate(self._labels)}
        edges = successors(body)
        flow = Flow(edges, 0)
        forward = [(a, b) for a in edges for b in edges[a] if flow.rank[a] < flow.rank[b]]
        order = list(edges) if all(a < b for a, b in forward) else flow.order
        self._ways_in = Counter(b for _, b in forward)
        self._loops = flow.natural_loops()
        self._iterables: dict[int, Value] = {}  # of each block that heads a `for` loop
        uses = body.uses()
        for above, header in forward:
            self._recognise(above, header, uses)
        self._inits = {
            n: tuple(Value() for _ in self._blocks[n].params)
            for n in (*self._loops, *self._iterables)
        }
        self._exits: defaultdict[int, list[int]] = defaultdict(list)
        self._joins: defaultdict[int, list[int]] = defaultdict(list)
        self._inline: set[int] = set()
        # What comes last of all that leaves a loop is taken to follow it.
        last = {
            n: header
            for header, inside in reversed(self._loops.items())
            if header not in self._iterables
            for n in [x for x in order if flow.dominator.get(x) in inside and x not in inside][-1:]
        }
        if order == list(edges):
            for header in sorted(self._iterables, reverse=True):
                self._delimit(header, flow, last)
        for n in order[1:]:
            above = flow.dominator[n]
            end = self._blocks[above].ops[-1]
            arms = {"branch": 2, "next": int(above in self._iterables)}.get(end.kind, 0)
            if n in last:
                self._exits[last[n]].append(n)
            elif arms and self._labels[n] in end.attribute[:arms] and self._is_private(n):
                self._inline.add(n)
            else:
                (self._exits if above in self._iterables else self._joins)[above].append(n)

    def _delimit(self, header: int, flow: Flow, follows: dict[int, int]) -> None:
        """A `for` loop holds its iterator in the blocks before the one that its `next` ends at.

        `follows` has the loop after which a block is placed, for those that leave one.
        """
        done = self._numbers.get(self._blocks[header].ops[0].attribute[1], header)
        span = range(header, done)
        repeated = {n for x in span for n in self._loops.get(x, ())}
        for n, above in flow.dominator.items():
            leaves_outer = follows.get(n, header) < header
            if above not in span or n in repeated:
                continue
            if n > done and not leaves_outer:
                follows[n] = header
            elif n < done and leaves_outer:
                del follows[n]

    def _is_private(self, n: int) -> bool:
        return self._ways_in[n] == 1 and n not in self._inits

    def _recognise(self, above: int, header: int, uses: Counter[Value]) -> None:
        """A `for` loop starts with `py.iter`, and its header is only the `next` of that."""
        match self._blocks[above].ops[-2:], self._blocks[header].ops:
            case (Op("py.iter") as start, Op("jump") as jump), (Op("next") as step,):
                onward, done = (self._numbers.get(label) for label in step.attribute)
                if (
                    step.operands == start.results
                    and uses[start.result] == self._ways_in[header] == 1
                    and onward is not None
                    and self._ways_in[onward] == 1
                    and onward not in self._loops
                    and done not in self._loops.get(header, ())
                ):
                    self._iterables[header] = start.operands[0]
                    block = self._blocks[above]
                    self._blocks[above] = replace(block, ops=(*block.ops[:-2], jump))

    def code(self, n: int | None) -> list[Op]:
        """That block, and all that it dominates."""
        ops: list[Op] = []
        while n is not None:
            if n in self._inits:
                n = self._scoped(ops, self._exits[n], partial(self._loop, n))
            else:
                n = self._straight(ops, n)
        return ops

    def _straight(self, ops: list[Op], n: int) -> int | None:
        *before, end = self._blocks[n].ops
        ops += [_copy(op, self._repeats) for op in before]
        return self._scoped(ops, self._joins[n], partial(self._end, end))

    def _scoped(
        self, ops: list[Op], followers: list[int], inner: Callable[[], list[Op]]
    ) -> int | None:
        """Gives the last follower, with which the caller goes on."""
        body = inner()
        for n in followers:
            results = self._inits.get(n, self._blocks[n].params)
            body = [Op("scope", (), results, self._labels[n], (Block((), tuple(body)),))]
            if n != followers[-1]:
                body += self.code(n)
        ops += body
        return followers[-1] if followers else None

    def _arm(self, source: Op, label: Label) -> list[Op]:
        if (n := self._numbers.get(label)) in self._inline:
            return self.code(n)
        return [_copy(_jump(source, label), self._repeats)]

    def _end(self, op: Op) -> list[Op]:
        if op.kind == "branch":
            return [_choice(op, [], *(self._arm(op, label) for label in op.attribute))]
        return [_copy(op, self._repeats)]

    def _loop(self, n: int) -> list[Op]:
        block, label, inits = self._blocks[n], Label(), self._inits[n]
        self._repeats[self._labels[n]] = label
        if n in self._iterables:
            step = block.ops[0]
            item = self._blocks[self._numbers[step.attribute[0]]].params
            body = Block((*item, *block.params), tuple(self._arm(step, step.attribute[0])))
            results = tuple(Value() for _ in inits)
            loop = Op(
                "py.for", (self._iterables[n], *inits), results, label, (body,), step.position
            )
            ops = [loop, *self._arm(step, step.attribute[1])]
        else:
            ops = []
            following = self._straight(ops, n)
            body = Block(block.params, (*ops, *self.code(following)))
            ops = [Op("loop", inits, (), label, (body,), block.ops[0].position)]
        del self._repeats[self._labels[n]]
        return ops
