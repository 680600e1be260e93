"""Sets of bytes, as a few ranges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator


class Intervals:
    """Immutable. Its ranges are in order, and neither meet nor touch."""

    def __init__(self, spans: Iterable[range] = ()) -> None:
        self._spans: list[range] = []
        for span in sorted(filter(None, spans), key=lambda x: x.start):
            if self._spans and span.start <= (last := self._spans[-1]).stop:
                self._spans[-1] = range(last.start, max(last.stop, span.stop))
            else:
                self._spans.append(span)

    def __iter__(self) -> Iterator[range]:
        return iter(self._spans)

    def __len__(self) -> int:
        return sum(map(len, self._spans))

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals([*self, *other])

    def __and__(self, other: Intervals) -> Intervals:
        pairs = ((a, b) for a in self for b in other)
        return Intervals(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)

    def __sub__(self, other: Intervals) -> Intervals:
        if not self._spans:
            return self
        starts = [self._spans[0].start, *(span.stop for span in other)]
        stops = [*(span.start for span in other), self._spans[-1].stop]
        return self & Intervals(map(range, starts, stops))
