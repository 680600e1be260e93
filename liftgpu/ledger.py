"""Keeps a loop's entry in the report, and those of the loops that run within its kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from time import perf_counter

from liftgpu.pipeline import Variant
from liftgpu.report import LoopReport, Report
from liftgpu.runtime.execute import Progress
from liftgpu.runtime.memory import Traffic
from liftgpu.runtime.model import Decision
from liftgpu.sites import Site

_EMPTY = "It had no iterations."
_SOMETIMES = "At other times CPython ran it:"
_REPLAYED = "CPython ran the iterations that raised, left the loop or outgrew 64 bits."


class Ledger:
    def __init__(self, report: Report, sites: Mapping[int, Site], site: Site) -> None:
        self._report = report
        self._sites = sites
        self.entry = self._entry(site)

    def _entry(self, site: Site) -> LoopReport:
        for entry in self._report.loops:
            if (entry.line, entry.variable) == (site.loop.line, site.variable):
                return entry
        self._report.loops.append(LoopReport(site.variable, site.loop.line))
        return self._report.loops[-1]

    def spent(self, seconds: float) -> None:
        self.entry.measured_seconds += seconds

    def predicted(self, decision: Decision, variant: Variant | None = None) -> None:
        """Once for each time that the loop is entered. With a variant, a device runs it."""
        for entry, _, _ in self._entries(variant, "") if variant else [(self.entry, False, "")]:
            totals = entry.predicted_seconds
            for name, estimate in decision.estimates.items():
                totals[name] = totals.get(name, 0.0) + estimate.warm

    def empty(self) -> None:
        self.entry.reason = self.entry.reason or _EMPTY

    def stayed(self, reason: str) -> None:
        """CPython runs the loop this time. An entry that ran in parallel still says so."""
        if self.entry.device == "python":
            self.entry.reason = reason
        elif reason not in self.entry.reason:
            self.entry.reason += f" {_SOMETIMES} {reason}"

    @contextlib.contextmanager
    def running(self, variant: Variant, decision: Decision, progress: Progress) -> Iterator[None]:
        """Note what is added to `progress` meanwhile, however the run ends."""
        done, launches, seconds = progress.done, progress.launches, progress.kernel_seconds
        traffic = progress.traffic = Traffic()
        start = perf_counter()
        try:
            yield
        finally:
            self.entry.bytes_to_device += traffic.to_device
            self.entry.bytes_from_device += traffic.from_device
            for entry, parallel, why in self._entries(variant, decision.reason):
                if progress.done > done and entry.device != decision.name:
                    if (
                        entry.device == "python"
                        and entry.reason not in ("", _EMPTY)
                        and not entry.launches
                    ):
                        why += f" {_SOMETIMES} {entry.reason}"
                    entry.device, entry.parallel, entry.reason = decision.name, parallel, why
                elif entry.device == "python":
                    entry.reason = f"No iteration was completed on {decision.name}."
                entry.launches += progress.launches - launches
                entry.replays += progress.faulted
                entry.kernel_seconds += progress.kernel_seconds - seconds
                if entry is not self.entry:
                    entry.measured_seconds += perf_counter() - start
                if entry.replays and _REPLAYED not in entry.reason:
                    entry.reason += f" {_REPLAYED}"

    def _entries(self, variant: Variant, reason: str) -> Iterator[tuple[LoopReport, bool, str]]:
        yield self.entry, True, reason
        collapsed = {label.site for label in variant.plan.schedule.loops}
        outer = f"loop `{self.entry.variable}`"
        for number, obstacle in variant.inner.items():
            site = self._sites[number]
            if number in collapsed:
                yield self._entry(site), True, f"It is collapsed into {outer}."
            elif site.marked:
                why = obstacle or f"It runs within each parallel iteration of {outer}."
                yield self._entry(site), not obstacle, str(why)
