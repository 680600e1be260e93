"""What passes into a procedure or out of it, merged over all the places that send it."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence

from liftgpu.ir.builder import constant
from liftgpu.ir.core import Const, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Pick, View
from liftgpu.specialise.core.paths import Luggage
from liftgpu.specialise.library.ndarrays.views import ONE, Layout


class Junction:
    """A leaf that is the same wherever it comes from, and older than the recursion, is not passed.

    So a constant stays one, the analyses still know which row a view has, and the stack is smaller.
    """

    def __init__(self, older: Container[Value]) -> None:
        self._older = older
        self._merged: dict[Hashable, AbstractValue] = {}
        self._varying: set[Value] = set()  # these stand for the leaves that are passed
        self.is_reached = False
        self.changes = 0

    def shape(self, key: Hashable) -> abstract.AbstractType:
        return self._merged[key].shape

    def send(self, luggage: Luggage) -> list[Value]:
        """Widen to cover it, and return the leaves to pass. They are void if it widens again."""
        self.changes += not self.is_reached
        self.is_reached = True
        passed: list[Value] = []
        for key, value in luggage.items():
            before = self._merged.get(key)
            known, value = _with_same_picks(before, value) if before else (value, value)
            shape = abstract.join([known.shape, value.shape])
            leaves = abstract.widen(value, shape)
            pairs = zip(abstract.widen(known, shape), leaves, shape.leaf_types(), strict=True)
            merged = [self._merge(old, new, constant(0, type)) for old, new, type in pairs]
            self._merged[key] = AbstractValue(shape, tuple(merged))
            self.changes += self._merged[key] != before
            given = zip(abstract.filled(leaves, shape), merged, strict=True)
            passed += (leaf for leaf, place in given if place in self._varying)
        return passed

    def _merge(self, old: Value | None, new: Value | None, default: Value) -> Value:
        """None is for a leaf that does not matter."""
        leaf = old or new or default
        is_steady = new in (None, leaf) and (isinstance(leaf, Const) or leaf in self._older)
        if is_steady or leaf in self._varying:
            return leaf
        self._varying.add(placeholder := Value(leaf.type))
        return placeholder

    def _passed(self) -> list[Value]:
        return [x for value in self._merged.values() for x in value.leaves if x in self._varying]

    def fresh(self) -> list[Value]:
        """Return new values for the leaves that are passed."""
        return [Value(x.type) for x in self._passed()]

    def receive(self, passed: Sequence[Value]) -> Luggage:
        given = dict(zip(self._passed(), passed, strict=True))
        return {
            key: AbstractValue(value.shape, tuple(given.get(x, x) for x in value.leaves))
            for key, value in self._merged.items()
        }


def _with_same_picks(a: AbstractValue, b: AbstractValue) -> tuple[AbstractValue, AbstractValue]:
    """Give `x`, `x[:k]` and `x[k:]` one shape, where a choice would need all code for each."""
    first, second = a.shape, b.shape
    if not (isinstance(first, View) and isinstance(second, View)) or first == second:
        return a, b
    if (first.array, first.axes) != (second.array, second.axes):
        return a, b
    picks = tuple(map(_wider, first.picks, second.picks))
    return _picked(a, picks), _picked(b, picks)


def _wider(first: Pick, second: Pick) -> Pick:
    return max(first, second, key=lambda pick: len(pick.leaves))


def _picked(view: AbstractValue, picks: tuple[Pick, ...]) -> AbstractValue:
    layout, leaves = Layout.of(view), list[Value]()
    moving = {axis.of: axis for axis in layout.axes}
    for k, (start, pick) in enumerate(zip(layout.starts, picks, strict=True)):
        _, extent, step = moving.get(k, (k, ONE, ONE))
        known = {"start": start, "extent": extent, "step": step}
        leaves += (known[name] for name in pick.leaves)
    return AbstractValue(View(layout.array, picks, tuple(x.of for x in layout.axes)), tuple(leaves))
