"""A compiled variant of a loop, together with the choice of a device for one entry to it."""

from __future__ import annotations

from typing import NamedTuple

from liftgpu.compiler.planning import Variant
from liftgpu.errors import Reason
from liftgpu.runtime.memory.job import Usage
from liftgpu.runtime.placement.decision import Decision


class DispatchDecision(NamedTuple):
    """How the model saw an entry, and what it decided. It holds none of the entry's data."""

    variant: Variant
    obstacle: Reason | None  # why the loop runs in order
    decision: Decision
    reason: str  # for the device
    usage: tuple[Usage, ...]
    iterations: int
