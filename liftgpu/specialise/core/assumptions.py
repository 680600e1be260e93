"""What one walk of specialisation finds out too late, for the next to start with."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

_ABOUT_THE_CODE = "eager", "in memory", "on host", "unrolled"


class Restart(Exception):
    """Something has been learnt, so the walk has to start again."""

    def __init__(self, forget_shapes: bool = False) -> None:
        super().__init__()
        self.forget_shapes = forget_shapes  # as the inputs that they name are gone


class Assumptions:
    """What earlier walks have learnt. It only grows, so the walks come to an end."""

    def __init__(self, flags: Iterable[Hashable] = ()) -> None:
        self._flags = set(flags)
        self._wanted: set[Hashable] = set()
        self.shapes: dict[Hashable, Any] = {}

    def __contains__(self, flag: Hashable) -> bool:
        return flag in self._flags

    def about_the_code(self) -> set[Hashable]:
        """Return the flags that name only operations, and so serve a walk with other inputs too."""
        return {x for x in self._flags if isinstance(x, tuple) and x[0] in _ABOUT_THE_CODE}

    def endings(self, *start: Hashable) -> frozenset[Any]:
        """Return the last part of each flag that has the others."""
        return frozenset(x[-1] for x in self._flags if isinstance(x, tuple) and x[:-1] == start)

    def want(self, flag: Hashable) -> None:
        """Have the next walk assume it. This one goes on, to find what else is wanted."""
        self._wanted.add(flag)

    def review(self) -> None:
        """Call this when a walk has ended, in whatever way."""
        self.need(*self._wanted)

    def need(self, *flags: Hashable) -> None:
        if not self._flags.issuperset(flags):
            self._flags.update(flags, self._wanted)
            raise Restart

    def need_afresh(self, flag: Hashable) -> NoReturn:
        """Start again with it, after the inputs have been forgotten."""
        self._flags.add(flag)
        raise Restart(forget_shapes=True)

    def settle(self, key: Hashable, value: Any) -> None:
        if self.shapes.get(key) != value:
            self.shapes[key] = value
            raise Restart
