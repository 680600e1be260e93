"""What watched code needs of the script or the decorated function that it belongs to."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Protocol

from liftgpu.account import Account

if TYPE_CHECKING:
    from liftgpu.dispatch.call_stats import CallStats
    from liftgpu.dispatch.sites import Site
    from liftgpu.entry.call import DispatchConfig


class Owner(Protocol):
    device: str
    budget: Account

    @property
    def is_analysed(self) -> bool:
        """Whether the compiler has already read the code."""

    def analyse(self, frame: FrameType) -> DispatchConfig:
        """Have the compiler read the code that the frame runs."""

    def stats(self) -> CallStats:
        """Return where this thread's turns are to be recorded."""

    def offloaded(self, site: Site) -> None:
        """A device has run iterations of the loop."""

    def is_out_of_reach(self) -> None:
        """A loop that is worth compiling runs where no trap can be set."""
