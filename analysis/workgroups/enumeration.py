"""Whether the items of a group touch separate elements, found by trying them all.

Subscripts such as `t ^ j` or `2 * step * t` are beyond the dependence tests. But a group is small,
and those that rest on constants alone can be computed: here for all items at once, as arrays.
Whatever rests on data or on arguments is unknown, and a branch on it goes both ways. So the answer
holds for every group of every call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.workgroups.threads import Nest, threads
from liftgpu.ir.core import Block, Const, Label, Op, Value
from liftgpu.ir.kernel import Array
from liftgpu.ir.operators import PRIMITIVES, Hint
from liftgpu.ir.types import Type

_MOST_ITEMS, _MOST_STEPS = 1 << 12, 40_000
_MOST_ROUNDS = 64  # of a loop, after which its variables count as unknown
_FOLLOWED = (Type.I64, Type.BOOL)

_Mask = NDArray[np.bool_]


class _Known(NamedTuple):
    """A value that is each item's `offset` plus a `base`, which is unknown but the same for all."""

    offset: Any
    base: Hashable = None


_Values = list[_Known | None]


class _TooLong(Exception):
    pass


def are_apart(body: Block, nest: Nest, array: Array, ranges: Ranges) -> bool:
    """Whether items keep apart in the array, in every run of a nest within a group's body."""
    if threads(nest) > _MOST_ITEMS or any(axis.strided for axis in nest):
        return False
    trial = _Trial(nest, array, ranges)
    try:
        with np.errstate(all="ignore"):
            trial.block(body, np.ones(threads(nest), bool))
    except _TooLong:
        return False
    return trial.apart


class _Trial:
    def __init__(self, nest: Nest, array: Array, ranges: Ranges) -> None:
        self.apart = True
        self._items = np.arange(threads(nest))
        self._axes = {axis.label: axis for axis in nest}
        self._outermost = nest[0].label
        self._array = array
        self._hints = ranges.hints
        self._values: dict[Value, _Known | None] = {}
        self._arrivals: defaultdict[Label, list[tuple[_Mask, _Values]]] = defaultdict(list)
        self._accesses: list[tuple[_Mask, _Values, bool]] | None = None  # while in the nest
        self._guesses = 0  # branches that went both ways
        self._steps = 0

    def block(self, block: Block, active: _Mask) -> None:
        for op in block.ops:
            if not active.any():
                return
            if (steps := self._steps + 1) > _MOST_STEPS:
                raise _TooLong
            self._steps = steps
            active, results = self._op(op, list(map(self._value, op.operands)), active)
            self._bind(op.results, results)

    def _value(self, value: Value) -> _Known | None:
        if value.type not in _FOLLOWED:
            return None
        if isinstance(value, Const):
            return _Known(value.type.dtype.type(value.value))
        return self._values.get(value, _Known(0, value))

    def _bind(self, names: Sequence[Value], values: _Values) -> None:
        for k, name in enumerate(names):
            found = values[k] if values else None
            self._values[name] = found or (_Known(0, object()) if self._accesses is None else None)

    def _op(self, op: Op, operands: _Values, active: _Mask) -> tuple[_Mask, _Values]:
        """The items that go on after it, and its results."""
        match op.kind:
            case "jump":
                self._arrivals[op.attribute].append((active, operands))
            case "if":
                test = _plain(operands[0])
                self._guesses += test is None
                for arm, truth in zip(op.bodies, (True, False), strict=True):
                    self.block(arm, active if test is None else active & (test == truth))
            case "scope":
                self.block(op.body, active)
                return _merged(self._arrivals.pop(op.attribute, []), active)
            case "for" if op.attribute in self._axes:
                self._spread(op, operands, active)
            case "for" | "loop" if self._accesses is not None or self._leads_to_nest(op):
                return self._loop(op, operands, active)
            case "load" | "store" if op.attribute is self._array and self._accesses is not None:
                indices = operands[: len(self._array.shape)]
                self._accesses.append((active, indices, op.kind == "store"))
            case kind if kind in PRIMITIVES and op.result.type in _FOLLOWED:
                return active, [self._primitive(op, operands)]
        return active, []

    def _leads_to_nest(self, loop: Op) -> bool:
        """Whether the loop leads to the nest, or may leave for a place that does.

        Any other loop only has unknown results.
        """
        return loop.has_exit or any(op.attribute is self._outermost for op in loop.body.walk())

    def _primitive(self, op: Op, operands: _Values) -> _Known | None:
        known = [x for x in operands if x]
        if len(known) < len(operands) or op.kind.startswith("can_"):
            return None
        bases = tuple(x.base for x in known)
        if op.kind == "wrap" and self._hints.get(op) is Hint.NATURAL:
            return known[0]
        function = PRIMITIVES[op.kind].function
        if not any(bases):
            function = function if isinstance(function, np.ufunc) else np.vectorize(function)
            return _Known(function(*(x.offset for x in known)).astype(op.result.type.dtype))
        if op.kind in ("add", "sub") and op.result.type is Type.I64:
            base = (op.kind, *bases) if bases[1] else bases[0]
            return _Known(function(known[0].offset, known[1].offset), base)
        if all(np.ndim(x.offset) == 0 for x in known):
            return _Known(0, (op.kind, *((int(x.offset), x.base) for x in known)))
        return None

    def _spread(self, loop: Op, operands: _Values, active: _Mask) -> None:
        axis, (start, stop, step) = self._axes[loop.attribute], operands[:3]
        if loop.attribute is self._outermost:
            self._accesses = []
        index = None
        if start and (by := _plain(step)) is not None:
            number = self._items // axis.step % axis.threads
            index = _Known(start.offset + by * number, start.base)
        within = _within(index, stop, step)
        self._bind(loop.body.params, [index, *(None for _ in loop.carried)])
        self.block(loop.body, active if within is None else active & within)
        self._arrivals.pop(loop.attribute, None)
        if loop.attribute is self._outermost and self._accesses is not None:
            self.apart = self.apart and _are_apart(self._accesses)
            self._accesses = None

    def _loop(self, loop: Op, operands: _Values, active: _Mask) -> tuple[_Mask, _Values]:
        counted, ends = loop.kind == "for", list[tuple[_Mask, _Values]]()
        index, stop, step = operands[:3] if counted else [None] * 3
        carried, entered = operands[3 * counted :], active
        for _ in range(_MOST_ROUNDS):
            if counted:
                if not index or (within := _within(index, stop, step)) is None:
                    break
                ends.append((active & ~within, carried))
                active = active & within
            if not active.any():
                return _merged(ends, entered)
            guesses = self._guesses
            self._bind(loop.body.params, [index, *carried][not counted :])
            self.block(loop.body, active)
            active, carried = _merged(self._arrivals.pop(loop.attribute, []), active)
            index = index and _Known(index.offset + _plain(step))
            if self._guesses > guesses and not counted and not any(map(_is_plain, carried)):
                break
        self._bind(loop.body.params, [])
        self.block(loop.body, active)
        self._arrivals.pop(loop.attribute, None)
        return entered, []


def _is_plain(value: _Known | None) -> bool:
    return _plain(value) is not None


def _plain(value: _Known | None) -> Any:
    return value.offset if value and not value.base else None


def _within(index: _Known | None, stop: _Known | None, step: _Known | None) -> Any:
    at, end, by = map(_plain, (index, stop, step))
    return None if at is None or end is None or by is None else np.where(by > 0, at < end, at > end)


def _merged(arrivals: Sequence[tuple[_Mask, _Values]], active: _Mask) -> tuple[_Mask, _Values]:
    """A value is unknown if an item may arrive with two different ones."""
    reached, values = np.zeros_like(active), list[_Known | None]()
    for mask, given in (x for x in arrivals if x[0].any()):
        if not reached.any():
            values = list(given)
        for k, (old, new) in enumerate(zip(values, given, strict=True)):
            if not (old and new and old.base == new.base):
                values[k] = None
            elif np.any(differs := old.offset != new.offset):
                either = np.where(mask, new.offset, old.offset)
                values[k] = None if np.any(differs & mask & reached) else _Known(either, old.base)
        reached = reached | mask
    return reached, values


def _are_apart(accesses: Sequence[tuple[_Mask, _Values, bool]]) -> bool:
    """Going by the axes whose subscripts can be compared at all accesses."""
    if not any(writes for _, _, writes in accesses):
        return True
    columns = zip(*(indices for _, indices, _ in accesses), strict=True)
    axes = [k for k, x in enumerate(columns) if all(x) and len({y.base for y in x if y}) == 1]
    rows = []
    for active, indices, writes in accesses:
        offsets = (x.offset for k, x in enumerate(indices) if k in axes and x)
        row = np.broadcast_arrays(np.arange(len(active)), writes, 0, *offsets)
        rows.append(np.stack(row, axis=1)[active])
    table = np.concatenate(rows)
    element = np.unique(table[:, 2:], axis=0, return_inverse=True)[1].ravel()
    writer = np.full(len(table), -1)
    writer[element[table[:, 1] == 1]] = table[table[:, 1] == 1, 0]
    return bool(np.all((writer[element] == -1) | (writer[element] == table[:, 0])))
