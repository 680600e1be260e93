"""A report for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from liftgpu.reports import summary
from liftgpu.reports.record import LoopRecord
from liftgpu.reports.units import format_seconds, table


def report(name: str, loops: Sequence[LoopRecord], kernels: bool) -> str:
    function = summary.printable(name)
    if not loops:
        return f"{function}: the call reached no marked loop."
    return "\n".join(f"{function}: {loop(entry, kernels)}" for entry in loops)


def loop(entry: LoopRecord, kernel: bool = False) -> str:
    subject = f"loop `{entry.variable}`" if entry.variable else "array statements"
    lines = [f"{subject} (line {entry.line}) {summary.verdict(entry)}.", entry.reason]
    if source := entry.source if summary.has_own_figures(entry) or not entry.launches else None:
        numbered = enumerate(
            textwrap.dedent("\n".join(source["lines"])).split("\n"), source["line"]
        )
        lines += [f"{number:>5} | {line}".rstrip() for number, line in numbered]
    if entry.copy_in or entry.copy_out:
        lines.append(f"copy in: {summary.arrays(entry.copy_in)}")
        lines.append(f"copy out: {summary.arrays(entry.copy_out)}")
    if entry.launches:
        lines += [summary.activity(entry), *summary.shares(entry)]
    if summary.has_own_figures(entry):
        lines += _times(entry)
    else:
        lines.append(f"measured {format_seconds(entry.measured_seconds)}")
    lines += textwrap.wrap(summary.break_even(entry), 98)
    if kernel and entry.kernel:
        lines += [f"kernel for {entry.kernel['target']}:", *entry.kernel["source"].splitlines()]
    return summary.printable("\n  ".join(lines))


def _times(entry: LoopRecord) -> list[str]:
    rows = [["predicted", "total", *summary.PARTS, ""]]
    for row in (*summary.predicted(entry), summary.measured(entry)):
        parts = (format_seconds(x) if x else "" for x in summary.grouped(row).values())
        name = (
            row.name if row.name == summary.MEASURED else f"{'*' if row.chosen else ' '} {row.name}"
        )
        rows.append([name, format_seconds(row.seconds), *parts, row.note])
    return table(rows, left=(0, len(rows[0]) - 1))
