"""The scripts and cells that are being watched, and the reports on them."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from liftgpu import account
from liftgpu.errors import Declined, LiftWarning
from liftgpu.frontend import admission, versions
from liftgpu.implicit.finding import may_have_places
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.sampler import Sample
from liftgpu.monitor.unit import FIRST_SECONDS, Unit
from liftgpu.monitor.watcher import watcher
from liftgpu.options import Mark, Options
from liftgpu.packing.standin import original_codes
from liftgpu.scripts.project import Project
from liftgpu.scripts.settings import Settings

if TYPE_CHECKING:
    from liftgpu.dispatch.call_stats import CallStats
    from liftgpu.dispatch.sites import Site
    from liftgpu.entry.call import DispatchConfig
    from liftgpu.implicit.sites import CallSites
    from liftgpu.reports.report import Report

_TOO_SHORT = "Loops that are not listed ran in CPython, too briefly to be noticed, or not at all."


class _Function:
    """The `Owner` of one code object of a script. Its statistics are those of all its calls."""

    is_analysed = False

    def __init__(self, code: CodeType, title: str, device: str) -> None:
        self.title = title
        self.device = device
        self.budget = account.for_function(is_speculative=device == "auto")
        self.offloaded_loops: set[Site] = set()
        self.unit = Unit(code, self)
        self.calls: CallSites | None = None

    def trap_calls(self, namespace: dict[str, Any]) -> None:
        """Have its calls that stand for loops go to their stand-ins."""
        code = self.unit.code
        if self.calls or self.device == "python" or not may_have_places(code, namespace):
            return
        with own_imports:
            from liftgpu.implicit.sites import CallSites
            from liftgpu.implicit.trapped import TrappedCalls
        self.calls = CallSites(Options(self.device), self.budget)
        self.calls.on_return = watcher.traps.keep_following
        with contextlib.suppress(Declined):
            if sites := self.calls.find(code, namespace):
                self.unit.calls = TrappedCalls(code, sites)
                self.unit.set_traps(far=False)

    def analyse(self, frame: FrameType) -> DispatchConfig:
        code = frame.f_code
        version = admission.version_for(code)
        from liftgpu.calibration.on_demand import calibrate
        from liftgpu.dispatch.call_stats import CallStats
        from liftgpu.dispatch.sites import Setting
        from liftgpu.entry.call import DispatchConfig
        from liftgpu.entry.site_table import SiteTable

        cells = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code, frame.f_globals, closure=cells)
        is_auto, marks = self.device == "auto", [Mark((), Options(self.device))]
        setting = Setting(function, calibrate, self.budget, set(), is_auto)
        setting = setting._replace(segments_inline=lambda helper: not _is_apart(helper))
        table = SiteTable(setting, marks, version, [code], has_segments=_may_use_arrays(frame))
        config = DispatchConfig(table.sites, dict.fromkeys(table.sites, self.device), True)
        table.on_cut = lambda added: config.add({x.loop.site: self.device for x in added})
        self._stats = CallStats(config.sites)
        return config

    def stats(self) -> CallStats:
        return self._stats

    def offloaded(self, site: Site) -> None:
        self.offloaded_loops.add(site)

    def is_out_of_reach(self) -> None:
        """A script's code is never changed, so nothing else can be done."""

    def report(self) -> Report:
        report = self._of_loop_statements()
        return self.calls.added_to(report) if self.calls else report

    def _of_loop_statements(self) -> Report:
        from liftgpu.reports.report import LoopReport, Report

        unit = self.unit
        if unit.takeover:
            unit.takeover.account(None, unit.why_untried)
            return self._stats.report(self.title)
        loops = [
            LoopReport(x.variable, x.line, reason=x.reason, measured_seconds=x.seconds)
            for x in unit.left_behind(seen_only=True)
        ]
        return Report(self.title, loops)


class Watch:
    """The watcher's `Program` for a script or a cell, with the rest of its project."""

    def __init__(self, settings: Settings) -> None:
        """Start watching. Raises `DeviceError` if the device is missing."""
        self.settings = settings
        self._project = Project(settings.file, "" if settings.file else settings.name)
        self._is_running = True
        self._is_eager = settings.device not in ("auto", "python")
        self._functions: dict[int, _Function | None] = {}  # by the code's id, if it is ours
        self._codes: dict[int, tuple[CodeType, float]] = {}  # with its seconds, until it is read
        self._refusal = ""
        try:
            versions.check_known()
            if self._is_eager and settings.device != "dask":  # whose client the script will start
                from liftgpu.runtime.placement import places

                places.find(settings.device)
            traps = watcher.traps
        except Declined as declined:
            self._refuse(declined)
            return
        watcher.programs.append(self)
        watcher.wake()
        if self._is_eager:
            traps.greet(_greet)
        if settings.device != "python":
            traps.follow(_greet, watcher.watches)

    def covers(self, file: str) -> bool:
        if self._refusal:
            return False
        return self._project.has(file) if self._is_running else file == self.settings.file

    def narrow(self) -> None:
        """After a cell, watch only the functions that it has defined, and only by sampling."""
        self._is_running = False
        if self._refusal:
            return
        watcher.traps.greet(None)
        for key, (code, _) in list(self._codes.items()):
            if not self.covers(code.co_filename) and self._functions.pop(key, None):
                watcher.traps.catchers.pop(key, None)

    def _refuse(self, declined: Declined) -> None:
        self._refusal = f"It runs in CPython. {declined}"
        warnings.warn_explicit(
            self._refusal, LiftWarning, self.settings.file or self.settings.name, 1
        )

    def _read(self, code: CodeType) -> _Function | None:
        self._codes[id(code)] = code, 0.0  # which keeps the id its own
        is_spliced = any(type(x).__module__ == "liftgpu.entry.hooks" for x in code.co_consts)
        has_work = admission.has_loops(code) or (
            admission.computes(code) and code not in original_codes
        )
        is_ours = has_work and not (
            is_spliced or watcher.is_a_functions(code) or self._feeds_a_call(code)
        )
        title = self._project.title(code)
        try:
            function = _Function(code, title, self.settings.device) if is_ours else None
        except Declined as declined:
            self._refuse(declined)
            return None
        return self._functions.setdefault(id(code), function)

    def _feeds_a_call(self, code: CodeType) -> bool:
        """Whether it is a generator expression whose loop a stand-in already has."""
        if code.co_name != "<genexpr>":
            return False
        makers = (x for x in list(self._functions.values()) if x and code in x.unit.code.co_consts)
        return any(site.is_reached for x in makers if x.calls for site in x.calls.sites)

    def greet(self, frame: FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        if _starts_the_program(frame) and not (self._is_eager or _is_worth_following(frame)):
            watcher.traps.greet(None)
        if id(code) in self._functions:
            return
        has_work = self._is_eager and (admission.has_loops(code) or _may_use_arrays(frame))
        has_calls = code not in original_codes and may_have_places(code, namespace)
        function = self._read(code) if has_work or has_calls else None
        if function and has_work:
            function.unit.greet(frame)
        if function and has_calls:
            function.trap_calls(namespace)

    def sample(self, code: CodeType, offset: int, sample: Sample, blocked: bool) -> bool:
        if id(code) not in self._functions:
            _, seconds = self._codes.get(id(code), (code, 0.0))
            sample = sample._replace(seconds=seconds + sample.seconds)
            self._codes[id(code)] = code, sample.seconds
            if sample.seconds >= FIRST_SECONDS and (function := self._read(code)):
                function.trap_calls({})
        function = self._functions.get(id(code))
        if function and function.calls and function.calls.switch_on():
            function.unit.set_traps(far=False)
        return function.unit.sample(offset, sample, blocked) if function else blocked

    def claim(self, code: CodeType, offset: int, seconds: float) -> bool:
        function = self._functions.get(id(code))
        return bool(function and function.unit.claim(offset, seconds))

    def doze(self) -> bool:
        return False

    def report(self) -> Report:
        from liftgpu.reports.script import ScriptReport

        watched = (x for x in list(self._functions.values()) if x)
        functions = [x.report() for x in watched]
        functions.sort(
            key=lambda x: (x.function.rpartition(":")[0], [loop.line for loop in x.loops])
        )
        return ScriptReport(self.settings.name, functions, self._refusal or _TOO_SHORT)

    def summary(self) -> str:
        with own_imports:
            from liftgpu.scripts.summary import summary

        functions = [x for x in list(self._functions.values()) if x]
        offloaded = sum(len(x.offloaded_loops) for x in functions)
        offloaded += sum(y.was_offloaded for x in functions if x.calls for y in x.calls.sites)
        left = (
            loop._replace(function=x.title)
            for x in functions
            for loop in x.unit.left_behind(seen_only=True)
        )
        is_charged = self.settings.device == "auto"  # to the process, which has also paid to load
        gained = account.process.gained if is_charged else sum(x.budget.gained for x in functions)
        return summary(offloaded, gained, left)

    def save(self) -> None:
        if not (path := self.settings.report):
            return
        try:
            with own_imports:
                report = self.report()
                if path == "-":
                    print(report.to_text(), flush=True)
                elif os.path.splitext(path)[1].lower() in (".html", ".json"):
                    report.save(path)
                else:
                    mode = "w"
                    if path.startswith("/dev/"):  # it follows the script's own output
                        mode = "a"
                        sys.stdout.flush()
                    with open(path, mode, encoding="utf-8") as file:
                        print(report.to_text(), file=file)
        except (OSError, ValueError) as error:  # the script may have closed its output
            print(f"liftgpu: The report was not written: {error}", file=sys.stderr)


def _may_use_arrays(frame: FrameType) -> bool:
    """Whether the code imports NumPy, or its module has that or one of its functions."""
    if any(name.partition(".")[0] == "numpy" for name in frame.f_code.co_names):
        return True
    numpy, values = sys.modules.get("numpy"), list(frame.f_globals.values())
    kinds = (numpy.ndarray, numpy.ufunc) if numpy else ()
    return bool(numpy) and any(x is numpy or type(x) in kinds for x in values)


def _starts_the_program(frame: FrameType) -> bool:
    return not frame.f_back or frame.f_back.f_globals.get("__name__") == "runpy"


def _is_worth_following(module: FrameType) -> bool:
    """Whether it may have calls that stand for loops, and leaves tracing alone."""
    codes = list(_with_inner_code(module.f_code))
    traces = any(not {"gettrace", "settrace"}.isdisjoint(x.co_names) for x in codes)
    return not traces and any(may_have_places(x, module.f_globals) for x in codes)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_inner_code(constant)


def _is_apart(helper: CodeType) -> bool:
    """Whether it has its own report and its own loops to take over, which a segment would hide."""
    has_watched_loops = watcher.program_of(helper.co_filename) and admission.has_loops(helper)
    return bool(has_watched_loops) or helper in original_codes


def _greet(frame: FrameType) -> None:
    if isinstance(watch := watcher.program_of(frame.f_code.co_filename), Watch):
        watch.greet(frame)
