"""Ctrl-C and other signals, whose handlers raise in the main thread between any two steps."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


def despite_signals(action: Callable[[], object]) -> None:
    """Finish an action that may be repeated, and only then raise what interrupted it.

    A handler may raise anything, so an exception counts as the action's own if it comes twice.
    """
    try:
        action()
    except BaseException:
        while True:
            try:
                action()
            except KeyboardInterrupt:
                continue
            break
        raise


def interruptibly(action: Callable[[], _Result], stop: Callable[[], None]) -> _Result:
    """Run a native call while answering signals. `stop` makes it return soon."""
    if threading.current_thread() is not threading.main_thread():
        return action()
    outcome: Future[_Result] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(action())
            except BaseException as error:
                outcome.set_exception(error)

    def abandon() -> None:
        if not outcome.cancel() and not outcome.done():
            stop()
            outcome.exception()

    try:
        try:
            threading.Thread(target=work, name="liftgpu-launch", daemon=True).start()
        except RuntimeError:  # no more threads are to be had
            work()
        return outcome.result()
    finally:
        despite_signals(abandon)
