"""What a loop does with a variable that passes from one iteration to the next.

These questions are asked before specialisation, of loops made of `py.*` operations.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from liftgpu.ir.model import LOOPS, Block, Label, Op, Value

# The operations that may update one variable between them. A call may turn out to be `max`.
_FAMILIES = (
    ("py.add", "py.sub"),
    ("py.mul",),
    ("py.and",),
    ("py.or",),
    ("py.xor",),
    ("py.call",),
)


class Merges:
    """How values flow through the jumps, scopes and loops within a block."""

    def __init__(self, block: Block) -> None:
        self.targets = {op.attribute: op for op in block.walk() if op.bodies}
        self._onward: defaultdict[Value, list[Value]] = defaultdict(list)
        self._exhausted: dict[Value, Value] = {}
        for op in block.walk():
            if op.kind in LOOPS:
                for init, param in zip(op.inits, op.carried, strict=True):
                    self._onward[init].append(param)
                self._exhausted.update(zip(op.inits, op.results, strict=False))
            elif op.kind == "jump" and (target := self.targets.get(op.attribute)):
                for k, value in enumerate(op.operands):
                    self._onward[value] += {target.merged[k], *target.results[k : k + 1]}

    def holders(self, values: Iterable[Value], empty_ranges: bool = True) -> set[Value]:
        """All that may be one of the values. An empty range passes on what its loop began with."""
        found, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._onward[value]
                if empty_ranges and value in self._exhausted:
                    pending.append(self._exhausted[value])
        return found


def read_later(loop: Op) -> set[int]:
    """The carried variables whose value from an earlier iteration may be read.

    The value that survives an inner `for` loop only when its range is empty does not count.
    Reading it is rare, and a fault.
    """
    merges = Merges(loop.body)
    read = {op.operands[0] for op in loop.body.walk() if op.kind == "py.bound"}
    held = (merges.holders([param], empty_ranges=False) for param in loop.carried)
    return {k for k, holders in enumerate(held) if not read.isdisjoint(holders)}


def fold_updates(loop: Op, position: int) -> dict[Op, int] | None:
    """If only one operator uses the variable: each such operation, and which operand it is."""
    for family in _FAMILIES:
        chain = _Chain(loop.carried[position], family)
        try:
            chain.block(loop.body, loop.carried[position])
            if chain.position(loop.attribute) == position:
                return chain.updates
        except _Broken:
            pass
    return None


class _Broken(Exception):
    pass


class _Chain:
    """Follows the one current value of a running total along every path."""

    def __init__(self, start: Value, family: Collection[str]) -> None:
        self.updates: dict[Op, int] = {}
        self._family = family
        self._links = {start}
        self._arrivals: defaultdict[Label, list[tuple[int | None, Value]]] = defaultdict(list)

    def block(self, block: Block, current: Value) -> None:
        for op in block.ops:
            place = self._place(op, current)
            if op.kind == "jump":
                self._arrivals[op.attribute].append((place, current))
            elif op.kind == "scope":
                self.block(op.body, current)
                place = self.position(op.attribute, current)
                current = current if place is None else op.results[place]
            elif op.kind in LOOPS:
                current = self._loop(op, place, current)
            elif place is None or op.kind == "py.bound":
                for body in op.bodies:
                    self.block(body, current)
            elif op.kind in self._family and _combines(op, place):
                self.updates[op] = place
                current = op.result
            else:
                raise _Broken
            self._links.add(current)

    def position(self, label: Label, unchanged: Value | None = None) -> int | None:
        """Where all jumps to the label pass the total, or None if they leave it `unchanged`."""
        places = {place for place, _ in self._arrivals[label]}
        if len(places) == 1 and None not in places:
            return places.pop()
        if all(way == (None, unchanged) for way in self._arrivals[label]):
            return None
        raise _Broken

    def _loop(self, op: Op, place: int | None, current: Value) -> Value:
        if place is None:
            self.block(op.body, current)
            if self.position(op.attribute, current) is not None:
                raise _Broken
            return current
        if (place := place - LOOPS[op.kind][0]) < 0:
            raise _Broken
        self._links.add(op.carried[place])
        self.block(op.body, op.carried[place])
        if self._arrivals[op.attribute] and self.position(op.attribute) != place:
            raise _Broken
        return op.results[place] if op.results else current

    def _place(self, op: Op, current: Value) -> int | None:
        """Which operand is the total. No other may be one of its earlier values."""
        places = [k for k, operand in enumerate(op.operands) if operand in self._links]
        if len(places) > 1 or any(op.operands[k] is not current for k in places):
            raise _Broken
        return places[0] if places else None


def _combines(op: Op, place: int) -> bool:
    if op.kind == "py.call":
        return place > 0 and len(op.operands) > 2 and not op.attribute
    return op.kind != "py.sub" or place == 0
