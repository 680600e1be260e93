"""Compiling kernels on other threads: while CPython goes on with their loop, or several at once."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar

from liftgpu.codegen.dialects import Dialect
from liftgpu.codegen.schedule import Stage
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.support.stopwatch import Setup


class Buildable(Protocol):
    """A plan, or a host program's driver."""

    @property
    def floats(self) -> str: ...

    @property
    def stages(self) -> Sequence[Stage]: ...

    def source(self, dialect: Dialect) -> str: ...


_B = TypeVar("_B", bound=Buildable)
_running: set[Future[None]] = set()


def lacking(device: Device, plans: Iterable[_B]) -> list[_B]:
    """Return those of the plans that the device would have to compile."""
    distinct = dict.fromkeys(plans)
    return [x for x in distinct if not device.has_program(x.source(device.dialect), x.floats)]


def start(device: Device, plans: Sequence[Buildable]) -> Future[None]:
    """Return a future that is done once the device has tried to compile the plans.

    It leaves a core to CPython. A failure is not reported: it comes again when the loop's own
    thread asks for the kernel.
    """
    return _start(device, deque(plans), device.compilers - 1)


def wait_for(device: Device, plans: Iterable[Buildable]) -> None:
    """Compile what the device lacks of the plans now, if it can do several at once."""
    if device.compilers > 1 and len(waiting := deque(lacking(device, plans))) > 2:
        try:
            with Setup():
                _start(device, waiting, device.compilers).result()
        finally:
            waiting.clear()  # after Ctrl-C


def _start(device: Device, waiting: deque[_B], threads: int) -> Future[None]:
    sources = {plan: plan.source(device.dialect) for plan in waiting}

    def build_next() -> None:
        plan = waiting.popleft()
        device.programs(sources[plan], plan.floats, len(plan.stages), plan)

    def build_rest() -> None:
        while waiting:
            build_next()

    def build_all() -> None:
        build_next()  # alone, since a device's first kernel also sets up what all of them need
        helpers = [_in_thread(build_rest) for _ in range(min(threads, len(waiting)) - 1)]
        try:
            build_rest()
        finally:
            for helper in helpers:
                helper.result()

    return _in_thread(build_all)


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """The thread is a daemon, which an executor's are not, so the process need not wait for it."""
    build: Future[None] = Future()

    def run() -> None:
        try:
            with contextlib.suppress(Exception):
                work()
        finally:
            _finish(build)

    _running.add(build)
    try:
        threading.Thread(target=run, name="liftgpu-build", daemon=True).start()
    except RuntimeError:  # no more threads are to be had
        _finish(build)
    return build


def _finish(build: Future[None]) -> None:
    _running.discard(build)
    build.set_result(None)


def _after_fork() -> None:
    """The threads are gone, so nothing must wait for them."""
    for build in list(_running):
        _finish(build)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
