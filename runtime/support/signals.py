"""Signal handlers, which CPython may call in the main thread between any two steps of liftgpu's.

A handler must see arrays and variables at the same iteration, and its exception must reach the
user's code. So while liftgpu has a loop, each handler is replaced by a stand-in, in one of two
modes:

- Before the first launch, the loop is still where CPython left it. The handler is called at once,
  so Ctrl-C can end a long compilation.
- From then on the signal is only noted. The run ends at its next safepoint, and the handler is
  called once the variables are set.
"""

from __future__ import annotations

import contextlib
import enum
import importlib
import itertools
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

# `signal` wraps these functions to return enums, at twenty times the cost.
_native = importlib.import_module("_signal")
_NUMBERS = sorted(map(int, signal.valid_signals()))

Handler = Callable[[int, FrameType | None], Any]


class Interrupted(BaseException):
    """Unwinds liftgpu's code after a handler has raised, and `Signals.release` then raises that.

    The handler's own exception might be taken for a failure on its way out, as a `TimeoutError`
    would be by code that expects an `OSError`.
    """


class _Mode(enum.Enum):
    RELEASED = enum.auto()
    INTERCEPTING = enum.auto()
    HOLDING = enum.auto()


class Signals:
    """Controls when handlers run. As a context manager, it holds them back within its block."""

    def __init__(self) -> None:
        self._mode = _Mode.RELEASED
        self._replaced: dict[int, tuple[Handler, Handler]] = {}  # the original, and its stand-in
        self._arrived: dict[int, None] = {}  # in order, and each once as CPython has it
        self._raised: BaseException | None = None
        self.handler_ran = False  # since `intercept`, so it may have changed the loop's inputs

    def __enter__(self) -> None:
        self.hold()

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def pending(self) -> bool:
        """Whether `release` has a handler to call or an exception to raise."""
        return bool(self._arrived) or self._raised is not None

    @property
    def has_handlers(self) -> bool:
        """Whether a signal could need this thread's attention."""
        return bool(self._replaced)

    @property
    def has_custom_handlers(self) -> bool:
        """Whether any handler may do more than raise `KeyboardInterrupt`."""
        originals = (original for original, _ in self._replaced.values())
        return any(original is not signal.default_int_handler for original in originals)

    def intercept(self) -> None:
        """Call handlers as their signals arrive, but turn their exceptions into `Interrupted`."""
        if self._mode is _Mode.RELEASED:
            self._mode, self.handler_ran = _Mode.INTERCEPTING, False
            self._replace_handlers()

    def hold(self) -> None:
        """Note the signals that arrive, and leave their handlers to `release`."""
        mode, self._mode = self._mode, _Mode.HOLDING
        # A handler that has run may have installed another.
        if mode is _Mode.RELEASED or (mode is _Mode.INTERCEPTING and self.handler_ran):
            self._replace_handlers()

    def release(self) -> None:
        """Put the handlers back, call those whose signals have arrived, and raise what they did."""
        if self._mode is _Mode.RELEASED:
            return
        self._mode = _Mode.HOLDING
        try:
            self._restore_handlers()
        finally:
            try:
                if self._replaced:  # one that was already back has raised
                    self._restore_handlers()
            finally:
                self._mode = _Mode.RELEASED
                if self._arrived or self._raised is not None:
                    self._deliver()

    def _replace_handlers(self) -> None:
        handlers = map(_native.getsignal, _NUMBERS)
        for number in itertools.compress(_NUMBERS, map(callable, handlers)):
            handler = _native.getsignal(number)
            is_ours = number in self._replaced and self._replaced[number][1] is handler
            if callable(handler) and not is_ours:
                stand_in = partial(self._arrive, handler)
                self._replaced[number] = handler, stand_in
                try:
                    _native.signal(number, stand_in)
                except ValueError:
                    if threading.get_ident() == threading.main_thread().ident:
                        raise  # from a handler that was due
                    del self._replaced[number]  # only the main thread has handlers
                    return

    def _restore_handlers(self) -> None:
        for number, (original, stand_in) in list(self._replaced.items()):
            if _native.getsignal(number) is stand_in:  # unless a handler has installed another
                _native.signal(number, original)
            del self._replaced[number]

    def _arrive(self, handler: Handler, number: int, frame: FrameType | None) -> None:
        """Stand in for a handler. One that chains to its predecessor may keep this for good."""
        if self._mode is _Mode.RELEASED:
            handler(number, frame)
        elif self._mode is _Mode.HOLDING:
            self._arrived[number] = None
        else:
            self.handler_ran = True
            try:
                handler(number, frame)
            except BaseException as error:
                self._mode, self._raised = _Mode.HOLDING, error
                raise Interrupted from None

    def _deliver(self) -> None:
        """Call each handler, even if an earlier one raises."""
        arrived, self._arrived = self._arrived, {}
        with contextlib.ExitStack() as handlers:
            for number in reversed(arrived):
                handlers.callback(_call_handler, number, _users_frame())
            if self._raised is not None:
                try:
                    raise self._raised
                finally:
                    self._raised = None


def _call_handler(number: int, frame: FrameType | None) -> None:
    handler = _native.getsignal(number)
    if callable(handler):
        handler(number, frame)


def _users_frame() -> FrameType | None:
    """The innermost frame that is not liftgpu's own."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith("liftgpu."):
        frame = frame.f_back
    return frame


def pass_on_if_signalled(error: Exception) -> None:
    """A handler's exception, such as a `TimeoutError`, is the user's and no failure of ours."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(frame.f_code in codes for frame in frames):
        raise error
