"""What a loop iterates over, where that is not a range."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Items:
    """Those with these numbers. `source` says what item k is, and is one of:

    a range                         its k-th number
    ("up", sequence, first)         sequence[first + k]
    ("down", sequence, first)       sequence[first - k]
    ("zip", *sources)               a tuple of the k-th item of each
    ("product", done, *sequences)   item done + k of their product
    ("rows", done, *sequences)      all the items of their product that start with the first one's
                                    item done + k. Such a loop becomes a nest

    A cursor may have another sort of source, if that is registered with `sequences.source`.
    """

    numbers: range
    source: Any

    def __getitem__(self, part: slice) -> Items:
        return Items(self.numbers[part], self.source)

    def __len__(self) -> int:
        return len(self.numbers)


Span = range | Items
