"""What a loop does with a variable that passes from one iteration to the next.

These questions are asked before specialisation, of loops made of `py.*` operations.
"""

from __future__ import annotations

from collections import defaultdict

from liftgpu.ir.model import LOOPS, Block, Label, Op, Value


def sum_updates(loop: Op, position: int) -> dict[Op, Value] | None:
    """If the variable is only added to and subtracted from: each such operation, and its term."""
    chain = _Chain(loop.carried[position])
    try:
        chain.block(loop.body, loop.carried[position])
        if chain.position(loop.attribute) != position:
            return None
    except _Broken:
        return None
    return chain.updates


def is_read(loop: Op, position: int) -> bool:
    """Whether an iteration may read the value that an earlier one left in the variable.

    The value that survives an inner `for` loop only when its range is empty does not count.
    Reading it is rare, and a fault.
    """
    onward: defaultdict[Value, list[Value]] = defaultdict(list)
    targets = {op.attribute: op for op in loop.body.walk() if op.bodies and op.kind != "if"}
    for op in loop.body.walk():
        if op.kind in LOOPS:
            for init, param in zip(op.inits, op.carried, strict=True):
                onward[init].append(param)
        elif op.kind == "jump" and (target := targets.get(op.attribute)):
            for k, value in enumerate(op.operands):
                onward[value] += target.results[k : k + 1]
                onward[value] += target.carried[k : k + 1] if target.kind in LOOPS else ()
    holders, pending = set(), [loop.carried[position]]
    while pending:
        if (value := pending.pop()) not in holders:
            holders.add(value)
            pending += onward[value]
    return any(op.kind == "py.bound" and op.operands[0] in holders for op in loop.body.walk())


def recurrences(loop: Op) -> set[str]:
    """The variables that are read in later iterations, other than as sums."""
    positions = range(len(loop.carried))
    return {
        loop.carried[k].name for k in positions if is_read(loop, k) and not sum_updates(loop, k)
    }


class _Broken(Exception):
    pass


class _Chain:
    """Follows the one current value of a running sum along every path."""

    def __init__(self, start: Value) -> None:
        self.updates: dict[Op, Value] = {}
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
            elif op.kind == "py.add" or (op.kind == "py.sub" and place == 0):
                self.updates[op] = op.operands[1 - place]
                current = op.result
            else:
                raise _Broken
            self._links.add(current)

    def position(self, label: Label, unchanged: Value | None = None) -> int | None:
        """Where all jumps to the label pass the sum, or None if they leave it `unchanged`."""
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
        """Which operand is the sum. No other may be one of its earlier values."""
        places = [k for k, operand in enumerate(op.operands) if operand in self._links]
        if len(places) > 1 or any(op.operands[k] is not current for k in places):
            raise _Broken
        return places[0] if places else None
