"""The report of a call, some or all of whose loops had no hooks to record them."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType

from liftgpu.monitor.left_behind import LeftBehind
from liftgpu.options import Mark
from liftgpu.reports.report import LoopReport, Report


def of_a_refusal(name: str, code: CodeType, marks: Iterable[Mark], reason: str) -> Report:
    """Report on a function that always runs as it is."""
    variables = (x for mark in marks for x in mark.names or ("",))
    return Report(name, [LoopReport(x, code.co_firstlineno, reason=reason) for x in variables])


def completed(report: Report, unhooked: Iterable[LeftBehind], scale: float = 0.0) -> Report:
    """Add the loops that have no entry. The call had `scale` of the time that each has taken."""
    listed = {(loop.line, loop.variable) for loop in report.loops}
    for loop in unhooked:
        if (loop.line, loop.variable) not in listed:
            entry = LoopReport(loop.variable, loop.line, reason=loop.reason)
            entry.measured_seconds = scale * loop.seconds
            report.loops.append(entry)
    report.loops.sort(key=lambda loop: loop.line)
    return report
