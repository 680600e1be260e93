"""One code object of a script, from its first sample until its loops are taken over."""

from __future__ import annotations

import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from liftgpu.errors import Declined, LiftWarning
from liftgpu.frontend.admission import check_plain, version_for
from liftgpu.monitor.hot_loops import HotLoopDetector
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.outline import Outline
from liftgpu.monitor.traps import Traps
from liftgpu.options import debugging
from liftgpu.runtime.support.other_threads import uncollected

if TYPE_CHECKING:
    from liftgpu.monitor.takeover import Takeover
    from liftgpu.reports.report import Report

# The seconds that a loop has to promise, while the compiler is yet to be loaded and afterwards.
_LOADING, _ANALYSING = 0.5, 0.06
_HEADROOM = 120  # frames, which the compiler may need
_COLD = "It did not run for long enough to repay compiling it."
_UNPROMISING = (
    "It seems to use text, dicts, sets or a library, or to have few iterations, and did not run "
    "for long enough to have the compiler make sure."
)
_UNREACHED = "On CPython 3.11, only the main thread's loops are taken over as they run."
_CROWDED = "Its function updates what another thread may be using."
_PYTHON = "The device `python` was asked for."


class Unit:
    def __init__(self, code: CodeType, device: str, traps: Traps) -> None:
        self.code = code
        self._device = device
        self._traps = traps
        self._outline = Outline(code)
        self._detector = HotLoopDetector(self._outline)
        self._takeover: Takeover | None = None
        self._refusal = _PYTHON if device == "python" else ""
        self._otherwise = _COLD  # why a loop has had no turn
        self.is_crowded = False  # other threads are busy in the script
        self._is_busy = False
        self._reached: set[int] = set()  # heads of loops

    def sample(self, thread: int, offset: int, seconds: float, blocked: bool) -> bool:
        """Count a sample, as `Takeover.sample` does."""
        offset = self._outline.start(offset)
        is_reached = self._traps.reaches(thread)
        if not is_reached:
            self._otherwise = _UNREACHED
        is_reached = self._may_trap() and is_reached
        if self._takeover:
            return self._takeover.sample(thread, offset, seconds, blocked or not is_reached)
        if self._detector.sample(offset, seconds) and is_reached and not self._refusal:
            self._traps.set(self)
        return blocked

    def _may_trap(self) -> bool:
        """Whether traps are safe, given that threads can then change between any two opcodes.

        CPython never lets them within `count += 1`, and scripts have come to rely on that.
        """
        if self.is_crowded and self._outline.updates_shared:
            self._otherwise = _CROWDED
            return False
        return True

    def set_traps(self, far: bool) -> None:
        if self._may_trap():
            self._traps.set(self, far)

    def paid_off(self) -> None:
        self._traps.paid_off()

    def greet(self, frame: FrameType) -> None:
        """Try each loop from its first entry, where a device is named."""
        self.is_crowded = threading.get_ident() != threading.main_thread().ident
        if self._may_trap():
            self._safely(lambda: self._take_over(frame))
        if self._takeover:
            self._traps.set(self)
        else:
            self._reached.update(self._outline.loops)

    def caught(self, frame: FrameType, offset: int) -> bool:
        if self._takeover:
            if not self._takeover.has_trap(offset) or not _has_headroom():
                return False
            with own_imports:
                return self._takeover.caught(frame, offset)
        if offset in self._detector.wanted and not self._refusal and _has_headroom():
            self._safely(lambda: self._look(frame, offset))
        return self._takeover is not None

    def _look(self, frame: FrameType, offset: int) -> None:
        price = _ANALYSING if "liftgpu.entry.instrumented" in sys.modules else _LOADING
        if self._detector.promise(frame, offset) < price:
            return
        self._take_over(frame)
        if self._takeover:
            heads = [head for head, body in self._outline.loops.items() if offset in body]
            for head in heads:
                self._takeover.inherit(
                    head, self._detector.heat[head], head in self._detector.unpromising
                )
            self._takeover.sample(threading.get_ident(), offset, 0.0, False)

    def _take_over(self, frame: FrameType) -> None:
        check_plain(self.code)
        if not (self.code.co_flags & inspect.CO_OPTIMIZED or _is_module(frame)):
            raise Declined("It is in the body of a class.", "Move the loop to a function.")
        from liftgpu.runtime.support.signals import Signals

        # A handler that raised would leave NumPy half imported, and an import makes no garbage.
        with Signals(), uncollected():
            version = version_for(self.code)
            from liftgpu.monitor.takeover import Takeover

            self._takeover = Takeover(self._outline, frame, version, self._device, self)

    def _safely(self, step: Callable[[], None]) -> None:
        """Take a step, on one thread at a time. If it fails, the code runs as it is."""
        if self._is_busy:
            return
        self._is_busy = True
        try:
            with own_imports:
                step()
        except Declined as declined:
            self._refusal = str(declined)
        except Exception as error:
            from liftgpu.runtime.support.signals import pass_on_if_signalled

            pass_on_if_signalled(error)
            if debugging():
                raise
            code, self._refusal = self.code, f"This is a bug in liftgpu: {error!r}."
            message = f"{code.co_name} runs in CPython. {self._refusal}"
            warnings.warn_explicit(message, LiftWarning, code.co_filename, code.co_firstlineno)
        finally:
            self._is_busy = False

    def report(self) -> Report:
        from liftgpu.reports.report import LoopReport, Report

        otherwise = self._otherwise
        if self._takeover:
            return self._takeover.report(otherwise)
        loops: dict[tuple[int, str], LoopReport] = {}
        for head in sorted({*self._detector.heat, *self._reached}):
            reason = self._refusal or (
                _UNPROMISING if head in self._detector.unpromising else otherwise
            )
            line, name = key = self._outline.title(head)
            seconds = self._detector.heat[head]
            loops.setdefault(key, LoopReport(name, line, reason=reason, measured_seconds=seconds))
        return Report(self.code.co_qualname, list(loops.values()))


def _has_headroom() -> bool:
    try:
        sys._getframe(max(sys.getrecursionlimit() - _HEADROOM, 0))
    except ValueError:
        return True
    return False


def _is_module(frame: FrameType) -> bool:
    """Whether the frame is a module's own.

    Within a comprehension, a module's `f_locals` has that one's variables.
    """
    code = frame.f_code
    return code.co_name == "<module>" and (frame.f_locals is frame.f_globals or code.co_nlocals > 0)
