"""The memory of a recursion: local arrays that have a row for each call that is under way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace

from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Const, Op, Value, integer
from liftgpu.ir.kernel import OPEN, Array
from liftgpu.ir.types import Type

# Of a recursion that keeps lists or arrays of varying length. Each level has room for the longest.
_MOST_LEVELS_WITH_LISTS = 128

Slot = tuple[Type, int]


def slots_for(types: Iterable[Type]) -> list[Slot]:
    """Number values within each type, so that lists which are not needed together share slots."""
    taken, slots = Counter[Type](), []
    for type in types:
        slots.append((type, taken[type]))
        taken[type] += 1
    return slots


class Stack:
    """It holds the values that wait for a call to return, and the arrays that do."""

    def __init__(
        self,
        builder: Builder,
        frames: Iterable[Sequence[Type]],
        kept: Collection[Array],
        own: Container[Value],
        levels: Value,
        most_elements: int,
    ) -> None:
        """Allocate up to so many `levels`. The `own` values are those of the procedures."""
        self._builder = builder
        widths = {type: k + 1 for type, k in sorted(_all_slots(frames), key=lambda x: x[1])}
        rows = {array: [OPEN if n in own else n for n in array.shape] for array in kept}
        lengths = [*([integer(width)] for width in widths.values()), *rows.values()]
        for row in lengths:
            levels = builder.apply("min", levels, integer(_most_levels(row, most_elements)))
        self.levels = levels
        self._values = {
            type: self._allocate(Array("stack", type, (), (0,), True, local=True), [integer(width)])
            for type, width in widths.items()
        }
        self._arrays = {array: self._allocate(array, row) for array, row in rows.items()}

    def _allocate(self, row: Array, lengths: Sequence[Value]) -> Array:
        order = (0, *(axis + 1 for axis in row.order))
        array = replace(row, shape=(self.levels, *lengths), order=order)
        self._builder.emit("allocate", array.shape, attribute=array)
        return array

    def push(self, level: Value, values: Sequence[Value]) -> None:
        for (type, k), value in zip(slots_for(x.type for x in values), values, strict=True):
            self._builder.store(self._values[type], [level, integer(k)], value)

    def load(self, level: Value, slot: Slot) -> Value:
        return self._builder.load(self._values[slot[0]], [level, integer(slot[1])])

    def at_level(self, level: Value, op: Op) -> Sequence[Op]:
        """Redirect an operation on an array that is kept to its row for this level."""
        if not (isinstance(op.attribute, Array) and op.attribute in self._arrays):
            return [op]
        if op.kind == "allocate":
            return []
        return [replace(op, operands=(level, *op.operands), attribute=self._arrays[op.attribute])]


def _all_slots(frames: Iterable[Sequence[Type]]) -> list[Slot]:
    return [slot for types in frames for slot in slots_for(types)]


def _most_levels(row: Sequence[Value], most_elements: int) -> int:
    known = [int(n.value) for n in row if isinstance(n, Const) and n != OPEN]
    if len(known) < len(row):
        return _MOST_LEVELS_WITH_LISTS
    return most_elements // max(math.prod(known), 1)
