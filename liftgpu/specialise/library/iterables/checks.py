"""What a loop calls to make sure that it may regroup its items. `blocks` has the lowerings."""

from __future__ import annotations

from typing import Any


def check_summable(term: Any, start: Any) -> None:
    """Decline a sum in which more than the last bits could depend on how its terms are grouped."""
    raise NotImplementedError


def check_ordered(rank: Any) -> None:
    """Decline the loop unless such values are in a total order, and fault on one that is not."""
    raise NotImplementedError
