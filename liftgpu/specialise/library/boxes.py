"""An input from which the host makes the objects that a kernel leaves as one integer each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import guard_for


class Boxes:
    """It is subscripted as a list would be, for the rules of `protocol.reference`."""

    def __init__(self, box: Callable[[int], Any]) -> None:
        self._box = box

    def __getitem__(self, number: int) -> Any:
        return self._box(number)


guard_for(Boxes)(lambda *_: ClassGuard(Boxes))
