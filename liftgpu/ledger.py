"""Keeps a loop's entry in the report, and those of the loops that run within its kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from time import perf_counter

from liftgpu.report import LoopReport, Report
from liftgpu.runtime.mirror import Traffic
from liftgpu.runtime.model import Decision
from liftgpu.runtime.runner import Progress
from liftgpu.sites import Site
from liftgpu.strategy import Choice

_EMPTY = "It had no iterations."
_SOMETIMES = "At other times CPython ran it:"
_IN_ORDER = "At other times it ran in order:"
_REGION = "It runs as a region, with the loops inside it as kernels."
_REPLAYED = "CPython ran the iterations that raised, left the loop or outgrew 64 bits."


class Ledger:
    def __init__(self, report: Report, sites: Mapping[int, Site], site: Site) -> None:
        self._report = report
        self._sites = sites
        self.entry = self._entry(site)

    def _entry(self, site: Site) -> LoopReport:
        if not site.is_candidate:
            return LoopReport(site.variable, site.loop.line)
        for entry in self._report.loops:
            if (entry.line, entry.variable) == (site.loop.line, site.variable):
                return entry
        self._report.loops.append(LoopReport(site.variable, site.loop.line))
        return self._report.loops[-1]

    def spent(self, seconds: float) -> None:
        self.entry.measured_seconds += seconds

    def predicted(self, decision: Decision, choice: Choice | None = None) -> None:
        """Once for each time that the loop is entered. With a choice, a device runs it."""
        for entry, _, _ in self._entries(choice, "") if choice else [(self.entry, False, "")]:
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
    def running(self, choice: Choice, decision: Decision, progress: Progress) -> Iterator[None]:
        """Note what is added to `progress` meanwhile, however the run ends."""
        done, launches, seconds = progress.done, progress.launches, progress.kernel_seconds
        progress.traffic, start = Traffic(), perf_counter()
        try:
            yield
        finally:
            added = replace(
                progress,
                done=progress.done - done,
                launches=progress.launches - launches,
                kernel_seconds=progress.kernel_seconds - seconds,
            )
            self.note(choice, decision, added, perf_counter() - start)

    def note(self, choice: Choice, decision: Decision, added: Progress, seconds: float) -> None:
        self.entry.bytes_to_device += added.traffic.to_device
        self.entry.bytes_from_device += added.traffic.from_device
        for entry, parallel, why in self._entries(choice, decision.reason):
            if added.done:
                _ran(entry, decision.name, parallel, why)
            elif entry.device == "python":
                entry.reason = f"No iteration was completed on {decision.name}."
            entry.launches += added.launches
            entry.replays += added.faulted
            entry.kernel_seconds += added.kernel_seconds
            if entry is not self.entry:
                entry.measured_seconds += seconds
            if entry.replays and _REPLAYED not in entry.reason:
                entry.reason += f" {_REPLAYED}"

    def ran_as_region(self, device: str, reason: str) -> None:
        _ran(self.entry, device, False, f"{reason} {_REGION}")

    def _entries(self, choice: Choice, reason: str) -> Iterator[tuple[LoopReport, bool, str]]:
        stages, parallel = choice.job.plan.stages, not choice.obstacle
        if len(stages) > 1:
            serial = sum(not stage.loops for stage in stages)
            reason += f" It is distributed into {len(stages)} loops"
            reason += f", of which {serial} must run in order." if serial else "."
        yield self.entry, parallel, str(choice.obstacle or reason)
        collapsed = {label.site for stage in stages for label in stage.loops}
        outer = f"loop `{self.entry.variable}`"
        for number, obstacle in choice.variant.inner.items():
            site = self._sites[number]
            if number in collapsed:
                yield self._entry(site), True, f"It is collapsed into {outer}."
            elif site.marked:
                why = obstacle or f"It runs within each parallel iteration of {outer}."
                yield self._entry(site), parallel and not obstacle, str(why)


def _ran(entry: LoopReport, device: str, parallel: bool, why: str) -> None:
    """An entry that has once run in parallel keeps saying so."""
    if entry.parallel and not parallel:
        if why not in entry.reason:
            entry.reason += f" {_IN_ORDER} {why}"
    elif (entry.device, entry.parallel) != (device, parallel):
        if entry.device != "python" and parallel != entry.parallel:
            why += f" {_IN_ORDER} {entry.reason}"
        elif entry.reason not in ("", _EMPTY) and not entry.launches:
            why += f" {_SOMETIMES} {entry.reason}"
        entry.device, entry.parallel, entry.reason = device, parallel, why
