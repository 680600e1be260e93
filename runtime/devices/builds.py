"""Compiling kernels on another thread, while CPython goes on with their loop."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from liftgpu.codegen.plan import Plan
from liftgpu.runtime.devices.device import Device

_running: set[Future[None]] = set()


def start(device: Device, plans: Sequence[Plan]) -> Future[None]:
    """Return a future that is done once the device has tried to compile the plans.

    A failure is not reported. It comes again when the loop's own thread asks for the kernel.
    """
    sources = [plan.source(device.dialect) for plan in plans]
    build: Future[None] = Future()

    def work() -> None:
        try:
            with contextlib.suppress(Exception):
                for plan, source in zip(plans, sources, strict=True):
                    device.programs(source, plan.floats, len(plan.stages), plan)
        finally:
            _finish(build)

    _running.add(build)
    try:
        threading.Thread(target=work, name="liftgpu-build", daemon=True).start()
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
