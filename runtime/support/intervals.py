"""Sets of bytes, as a few ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Intervals:
    """An immutable set of ints. It iterates as ranges that are in order and do not touch.

    An operation takes time in proportion to the ranges of its right operand and of its result.
    """

    __slots__ = ("_edges",)

    def __init__(self, *spans: range) -> None:
        self._edges: list[int] = []  # the start and the stop of each range
        for span in spans:
            self._assign(span, is_member=True)

    def _assign(self, span: range, is_member: bool) -> None:
        if span:
            low, high = bisect_left(self._edges, span.start), bisect_right(self._edges, span.stop)
            ends = (span.start, low), (span.stop, high)
            self._edges[low:high] = [end for end, passed in ends if passed % 2 != is_member]

    def _with(self, spans: Iterable[range], is_member: bool) -> Intervals:
        result = Intervals()
        result._edges += self._edges
        for span in spans:
            result._assign(span, is_member)
        return result

    def __iter__(self) -> Iterator[range]:
        return map(range, self._edges[::2], self._edges[1::2])

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __len__(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def __or__(self, other: Iterable[range]) -> Intervals:
        return self._with(other, is_member=True)

    def __sub__(self, other: Iterable[range]) -> Intervals:
        return self._with(other, is_member=False)

    def within(self, span: range) -> Intervals:
        """Return its members that lie in the span."""
        result = Intervals()
        if span:
            low, high = bisect_right(self._edges, span.start), bisect_left(self._edges, span.stop)
            first, last = [span.start] if low % 2 else [], [span.stop] if high % 2 else []
            result._edges = [*first, *self._edges[low:high], *last]
        return result

    def gaps(self, span: range) -> Intervals:
        """Return the members of the span that it lacks."""
        return Intervals(span) - self.within(span)
