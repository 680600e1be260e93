"""What a loop does with a variable that passes from one iteration to the next.

These questions are asked before specialisation, of loops made of `py.*` operations.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from liftgpu.ir.core import LOOPS, Block, Label, Op, Value

# The operations that may update one variable between them. A call may turn out to be `max`.
_FAMILIES = (
    ("py.add", "py.sub"),
    ("py.mul",),
    ("py.and",),
    ("py.or",),
    ("py.xor",),
    ("py.call",),
)


# The operations of each block that bear on some values.
Focus = Mapping[Block, Sequence[Op]]


class Merges:
    """How values flow through the jumps, scopes and loops within a block."""

    def __init__(self, block: Block) -> None:
        self.targets: dict[Label, Op] = {}
        self.places: dict[Value, tuple[Label, int]] = {}  # of the values that jumps set
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)
        self._jumps: defaultdict[Label, list[Op]] = defaultdict(list)
        self._homes: dict[Op, tuple[int, Block, Op | None]] = {}
        self._onward: defaultdict[Value, list[Value]] = defaultdict(list)
        self._exhausted: dict[Value, Value] = {}
        self._visit(block, None)

    def _visit(self, block: Block, owner: Op | None) -> None:
        for number, op in enumerate(block.ops):
            self._homes[op] = number, block, owner
            for operand in op.operands:
                self.users[operand].append(op)
            if op.kind == "scope" or op.kind in LOOPS:
                self.targets[op.attribute] = op
                self.places.update({x: (op.attribute, k) for k, x in enumerate(op.merged)})
            if op.kind in LOOPS:
                for init, param in zip(op.inits, op.carried, strict=True):
                    self._onward[init].append(param)
                self._exhausted.update(zip(op.inits, op.results, strict=False))
            elif op.kind == "jump":
                self._jumps[op.attribute].append(op)
                if target := self.targets.get(op.attribute):
                    for k, value in enumerate(op.operands):
                        self._onward[value] += {target.merged[k], *target.results[k : k + 1]}
            for body in op.bodies:
                self._visit(body, op)

    def holders(
        self, values: Iterable[Value], through: Container[str] = (), empty_ranges: bool = True
    ) -> set[Value]:
        """Find all that may be one of the values, or be made of them by operations of these kinds.

        A loop over an empty range passes on what it began with.
        """
        found, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._onward[value]
                pending += (op.result for op in self.users[value] if op.kind in through)
                if empty_ranges and value in self._exhausted:
                    pending.append(self._exhausted[value])
        return found

    def focus(self, values: Iterable[Value], label: Label) -> Focus:
        """The users of the values, all that encloses them, and the jumps to that or to the label.

        A walk of these alone takes no longer for there being many other variables.
        """
        found: set[Op] = set()

        def include(ops: Iterable[Op]) -> None:
            for start in ops:
                op: Op | None = start
                while op and op not in found:
                    found.add(op)
                    op = self._homes[op][2]

        include(op for value in values for op in self.users[value])
        labels = [label, *(op.attribute for op in found if op.attribute in self.targets)]
        include(jump for label in labels for jump in self._jumps[label])
        blocks: defaultdict[Block, list[Op]] = defaultdict(list)
        for op in sorted(found, key=lambda op: self._homes[op][0]):
            blocks[self._homes[op][1]].append(op)
        return blocks


def read_later(loop: Op, merges: Merges) -> set[int]:
    """The carried variables whose value from an earlier iteration may be read.

    The value that survives an inner `for` loop only when its range is empty does not count.
    Reading it is rare, and a fault.
    """
    read = {op.operands[0] for op in loop.body.walk() if op.kind == "py.bound"}
    held = (merges.holders([param], empty_ranges=False) for param in loop.carried)
    return {k for k, holders in enumerate(held) if not read.isdisjoint(holders)}


def fold_updates(loop: Op, position: int, merges: Merges) -> dict[Op, int] | None:
    """If only one operator uses the variable, map each such operation to the operand that it is."""
    start = loop.carried[position]
    kinds = {op.kind for value in merges.holders([start]) for op in merges.users[value]}
    if not (family := next((found for found in _FAMILIES if kinds.intersection(found)), None)):
        return None
    chain = _Chain(start, family, merges.focus(merges.holders([start], family), loop.attribute))
    try:
        chain.block(loop.body, start)
        return chain.updates if chain.position(loop.attribute) == position else None
    except _Broken:
        return None


class _Broken(Exception):
    pass


class _Chain:
    """Follows the one current value of a running total along every path."""

    def __init__(self, start: Value, family: Collection[str], focus: Focus) -> None:
        self.updates: dict[Op, int] = {}
        self._family = family
        self._focus = focus
        self._links = {start}
        self._arrivals: defaultdict[Label, list[tuple[int | None, Value]]] = defaultdict(list)

    def block(self, block: Block, current: Value) -> None:
        for op in self._focus[block]:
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
        """Return which operand is the total. No other may be one of its earlier values."""
        places = [k for k, operand in enumerate(op.operands) if operand in self._links]
        if len(places) > 1 or any(op.operands[k] is not current for k in places):
            raise _Broken
        return places[0] if places else None


def _combines(op: Op, place: int) -> bool:
    if op.kind == "py.call":
        return place > 0 and len(op.operands) > 2 and not op.attribute
    return op.kind != "py.sub" or place == 0
