"""The few lines with which `liftgpu run` ends on a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from liftgpu.monitor.left_behind import LeftBehind
from liftgpu.reports.summary import printable
from liftgpu.reports.units import format_seconds

_MOST_LOOPS = 3
_HOT = 0.1  # seconds
_WIDTH, _MOST_LINES = 100, 3  # of a reason


def summary(offloaded: int, gained: float, left: Iterable[LeftBehind]) -> str:
    loops = f"{offloaded} loop{'s' * (offloaded != 1)}"
    if not offloaded:
        lines = ["liftgpu: No loop was compiled."]
    elif gained > 0:
        lines = [f"liftgpu: Compiling {loops} saved about {format_seconds(gained)}."]
    else:
        lines = [f"liftgpu: Compiling {loops} cost {format_seconds(-gained)} more than it saved."]
    hottest = sorted((x for x in left if x.seconds >= _HOT), key=lambda x: -x.seconds)
    for loop in hottest[:_MOST_LOOPS]:
        where = f"{loop.function}, line {loop.line}"
        lines.append(
            f"  Loop `{loop.variable}` ({where}) took {format_seconds(loop.seconds)} in CPython."
        )
        indent = " " * 4
        lines += textwrap.wrap(
            loop.reason,
            _WIDTH,
            initial_indent=indent,
            subsequent_indent=indent,
            max_lines=_MOST_LINES,
        )
    if hottest:
        lines.append("  `--report -` says more, and `--quiet` nothing.")
    return printable("\n".join(lines))
