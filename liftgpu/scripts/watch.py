"""The scripts and cells that are being watched, and the reports on them."""

from __future__ import annotations

import os
import sys
import warnings
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from liftgpu.errors import Declined, LiftWarning
from liftgpu.frontend import versions
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.outline import has_loops
from liftgpu.monitor.sampler import Places, Sampler
from liftgpu.monitor.traps import traps
from liftgpu.monitor.unit import Unit
from liftgpu.scripts.settings import Settings

if TYPE_CHECKING:
    from liftgpu.reports.report import Report

_FIRST = 0.008  # seconds that code runs before it is even read
_TOO_SHORT = "Loops that are not listed ran in CPython, too briefly to be noticed, or not at all."


class Watch:
    """Over the code of one file."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_eager = settings.device not in ("auto", "python")
        self.units: dict[int, Unit | None] = {}  # by the code's id; None if it has no loops
        self.codes: dict[int, tuple[CodeType, float]] = {}  # with its seconds, until it is read
        self.refusal = ""

    def report(self) -> Report:
        from liftgpu.reports.script import ScriptReport

        functions = [unit.report() for unit in list(self.units.values()) if unit]
        functions.sort(key=lambda function: [loop.line for loop in function.loops])
        return ScriptReport(self.settings.name, functions, self.refusal or _TOO_SHORT)

    def save(self) -> None:
        if not (path := self.settings.report):
            return
        try:
            with own_imports:
                report = self.report()
                if os.path.splitext(path)[1].lower() in (".html", ".json"):
                    report.save(path)
                else:
                    mode = "w"
                    if path.startswith("/dev/"):  # it follows the script's own output
                        mode = "a"
                        sys.stdout.flush()
                    with open(path, mode, encoding="utf-8") as file:
                        print(report.to_text(), file=file)
        except OSError as error:
            print(f"liftgpu: The report was not written: {error}", file=sys.stderr)


class Watcher:
    def __init__(self) -> None:
        self._watches: dict[str, Watch] = {}
        self._sampler: Sampler | None = None

    def add(self, settings: Settings) -> Watch:
        """Start a watch. Raises `DeviceError` if the device is missing."""
        watch = Watch(settings)
        try:
            versions.check_known()
            if watch.is_eager and settings.device != "dask":  # whose client the script will start
                from liftgpu.runtime.placement import places

                places.find(settings.device)
            if not self._sampler:
                self._traps = traps()
                self._sampler = Sampler(self._watches, self._take)
        except Declined as declined:
            self._refuse(watch, declined)
            return watch
        self._watches[settings.file] = watch
        if watch.is_eager:
            self._traps.greet(self._greet)
        return watch

    def relax(self) -> None:
        """Code that has not yet started is left to the sampler."""
        if self._sampler:
            self._traps.greet(None)

    def stop(self) -> None:
        self.relax()
        if self._sampler:
            self._sampler.stop()
            self._traps.catchers.clear()

    def _refuse(self, watch: Watch, declined: Declined) -> None:
        self._watches.pop(watch.settings.file, None)
        watch.refusal = f"It runs in CPython. {declined}"
        warnings.warn_explicit(watch.refusal, LiftWarning, watch.settings.file, 1)

    def _read(self, watch: Watch, code: CodeType) -> Unit | None:
        watch.codes[id(code)] = code, 0.0  # which keeps the id its own
        is_spliced = any(type(x).__module__ == "liftgpu.entry.hooks" for x in code.co_consts)
        is_ours = has_loops(code) and not is_spliced
        try:
            unit = Unit(code, watch.settings.device, self._traps) if is_ours else None
        except Declined as declined:
            self._refuse(watch, declined)
            return None
        return watch.units.setdefault(id(code), unit)

    def _greet(self, frame: FrameType) -> None:
        watch = self._watches.get((code := frame.f_code).co_filename)
        is_new = watch and watch.is_eager and id(code) not in watch.units
        if watch and is_new and (unit := self._read(watch, code)):
            unit.greet(frame)

    def _take(self, thread: int, places: Places, seconds: float, is_crowded: bool) -> None:
        blocked, seen = False, set()
        for code, offset in places:
            watch = self._watches.get(code.co_filename)
            if not watch or (id(code), offset) in seen:  # in a recursion
                continue
            seen.add((id(code), offset))
            own = seconds
            if id(code) not in watch.units:
                own += watch.codes.get(id(code), (code, 0.0))[1]
                watch.codes[id(code)] = code, own
                if own < _FIRST:
                    continue
                self._read(watch, code)
            if unit := watch.units.get(id(code)):
                unit.is_crowded = is_crowded
                blocked = unit.sample(thread, offset, own, blocked)


watcher = Watcher()
