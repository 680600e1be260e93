"""What the compiler knows of a decorated function that another one calls."""

from __future__ import annotations

from typing import Any


class StandIn:
    """A callable that behaves as its original does, and so may be inlined as that."""

    _original: Any

    def _for(self, original: Any) -> StandIn:
        """The like of it for a copy of its original."""
        raise NotImplementedError
