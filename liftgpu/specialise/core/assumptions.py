"""What one walk of specialisation finds out too late, for the next to start with."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any


class Restart(Exception):
    """Something has been learnt, so the walk has to start again."""

    def __init__(self, forget_shapes: bool = False) -> None:
        super().__init__()
        self.forget_shapes = forget_shapes  # as the inputs that they name are gone


class Assumptions:
    """What earlier walks have learnt. It only grows, so the walks come to an end."""

    def __init__(self, flags: Iterable[Hashable] = ()) -> None:
        self._flags = set(flags)
        self.shapes: dict[Hashable, Any] = {}

    def __contains__(self, flag: Hashable) -> bool:
        return flag in self._flags

    def need(self, *flags: Hashable) -> None:
        if not self._flags.issuperset(flags):
            self._flags.update(flags)
            raise Restart

    def settle(self, key: Hashable, value: Any) -> None:
        if self.shapes.get(key) != value:
            self.shapes[key] = value
            raise Restart
