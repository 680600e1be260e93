"""Ctrl-C and other signals, whose handlers may raise in the main thread between any two steps.

From a loop's first launch until its variables are set, that would leave arrays and variables at
different iterations. So handlers are held back for that time, and called where it is safe.
"""

from __future__ import annotations

import importlib
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import Any

# `signal` wraps these to return enums, at twenty times the cost.
_native = importlib.import_module("_signal")
_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGVTALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_HELD = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
_LATENCY = 0.02  # seconds


class Signals:
    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._arrived: list[tuple[Callable[..., Any], int, FrameType | None]] = []

    def __enter__(self) -> None:
        self.hold()

    def __exit__(self, *_: object) -> None:
        self.release()

    def hold(self) -> None:
        if not self._handlers and threading.current_thread() is threading.main_thread():
            for number in _HELD:
                if callable(handler := _native.getsignal(number)):
                    self._handlers[number] = handler
                    _native.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._arrived.append((self._handlers[number], number, frame))

    @property
    def listens(self) -> bool:
        """Whether `deliver` may have anything to do."""
        return bool(self._handlers)

    def deliver(self) -> None:
        """Call the handlers of the signals so far."""
        while self._arrived:
            handler, number, frame = self._arrived.pop(0)
            handler(number, frame)

    def release(self) -> None:
        for number, handler in self._handlers.items():
            if _native.getsignal(number) == self._note:  # unless a handler has put in another
                _native.signal(number, handler)
        self._handlers = {}
        self.deliver()

    def during(self, action: Callable[[], None], stop: Callable[[], None]) -> None:
        """Deliver signals while a native call runs. If one raises, `stop` makes the call return."""
        outcome: Future[None] = Future()

        def work() -> None:
            try:
                action()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        if not (self.listens and _started(work)):
            work()
        try:
            while not wait([outcome], _LATENCY).done:
                self.deliver()
        finally:
            if not outcome.done():
                stop()
                wait([outcome])
        outcome.result()


class Relay(Signals):
    """For runners on other threads, whose kernels the thread that has the signals may stop."""

    def __init__(self) -> None:
        super().__init__()
        self._stops: list[Callable[[], None]] = []

    def during(self, action: Callable[[], None], stop: Callable[[], None]) -> None:
        self._stops.append(stop)
        try:
            action()
        finally:
            self._stops.remove(stop)

    def stop(self) -> None:
        for stop in list(self._stops):
            stop()


def _started(work: Callable[[], None]) -> bool:
    try:
        threading.Thread(target=work, name="liftgpu-launch", daemon=True).start()
    except RuntimeError:  # no more threads are to be had
        return False
    return True


def pass_on_if_signalled(error: Exception) -> None:
    """A handler's exception, such as a `TimeoutError`, is the user's and no failure of ours."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(f.f_code in codes or f.f_code is Signals.deliver.__code__ for f in frames):
        raise error
