"""Which version of each math function `cpu` uses during one call.

The version for vectors is several times as fast, and the scalar one has CPython's last bits. Equal
arguments have to give equal results, so the first kernel that calls a function chooses for all.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping


class MathChoices(dict[str, bool]):
    """Maps a function's name to whether the version for vectors is used."""

    def adopt(self, wishes: Mapping[str, bool]) -> bool:
        """Make the choices that are still open. Return whether all are now as wished."""
        return wishes == {name: self.setdefault(name, wish) for name, wish in wishes.items()}

    def for_vectors(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(self.get, names))
