"""The loops that stay in CPython, as the user is told of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from liftgpu.dispatch.sites import Site

COLD = "It has not run for long enough to repay compiling it."


class LeftBehind(NamedTuple):
    function: str
    line: int
    variable: str
    seconds: float  # of its own, without those of the loops that it runs
    reason: str
    is_settled: bool  # or else it may be compiled once it has run for longer


def left_behind(sites: Iterable[Site]) -> list[LeftBehind]:
    """Return those of the loops that a device has not taken."""
    return [
        LeftBehind(
            site.graph.code.co_qualname,
            site.loop.line,
            site.variable,
            site.account.in_cpython,
            site.why_left or COLD,
            site.is_settled,
        )
        for site in sites
        if site.is_reported and not (site.is_offloaded or site.is_superseded)
    ]
