"""Barriers in a group's body, wherever one thread may touch what another has written or will write.

The analysis follows the *pending* accesses, made since the last barrier, along every path.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.workgroups.threads import Nest, threads
from liftgpu.ir.core import LOOPS, Block, Label, Op
from liftgpu.ir.kernel import Array, Effect, array_of, kinds_with

_ACCESSES = kinds_with(Effect.READS | Effect.WRITES)


class _Touch(NamedTuple):
    array: Array
    writes: bool
    alone: bool  # by the first thread only

    def meets(self, other: _Touch) -> bool:
        both_alone = self.alone and other.alone
        return self.array is other.array and (self.writes or other.writes) and not both_alone


_Pending = frozenset[_Touch]


def add_barriers(
    body: Block, nests: Iterable[Nest], private: Collection[Array]
) -> tuple[Block, frozenset[Array]]:
    """Each thread has its own of the `private` arrays. Also gives those that threads exchange."""
    placer = _Placer({nest[0].label: threads(nest) == 1 for nest in nests}, private)
    placer.block(body, frozenset())

    def fenced(block: Block) -> Block:
        ops: list[Op] = []
        for op in block.ops:
            ops += [Op("barrier")] if op in placer.fenced else []
            ops.append(replace(op, bodies=tuple(map(fenced, op.bodies))) if op.bodies else op)
        return Block(block.params, tuple(ops))

    return fenced(body), frozenset(placer.exchanged)


class _Placer:
    def __init__(self, spread: dict[Label, bool], private: Collection[Array]) -> None:
        self.fenced: set[Op] = set()
        self.exchanged: set[Array] = set()
        self._seen: set[_Touch] = set()
        self._spread = spread
        self._private = private
        self._arrivals: defaultdict[Label, _Pending] = defaultdict(frozenset)

    def block(self, block: Block, pending: _Pending) -> None:
        for op in block.ops:
            if op.kind == "jump":
                self._arrivals[op.attribute] |= pending
            elif not op.bodies or op.attribute in self._spread:
                pending = self._step(op, pending)
            elif op.kind in LOOPS:
                pending = self._loop(op, pending)
            else:
                for body in op.bodies:
                    self.block(body, pending)
                pending = self._arrivals.pop(op.attribute, frozenset())

    def _step(self, op: Op, pending: _Pending) -> _Pending:
        alone = bool(op.bodies) and self._spread[op.attribute]
        accesses = (x for x in Block((), (op,)).walk() if x.kind in _ACCESSES)
        touches = frozenset(
            _Touch(array, x.kind != "load", alone)
            for x in accesses
            if (array := array_of(x)) and array not in self._private
        )
        self.exchanged.update(new.array for new in touches if any(map(new.meets, self._seen)))
        self._seen |= touches
        if any(new.meets(old) for new in touches for old in pending):
            self.fenced.add(op)
        return touches if op in self.fenced else touches | pending

    def _loop(self, loop: Op, pending: _Pending) -> _Pending:
        """What is pending at its head, where a `for` loop also ends."""
        while True:
            self.block(loop.body, pending)
            if (again := self._arrivals.pop(loop.attribute, frozenset())) <= pending:
                return pending
            pending |= again
