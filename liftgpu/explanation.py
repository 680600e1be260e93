"""`explain`: the report of a call that changes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from liftgpu.calibration.routine import calibrate_briefly
from liftgpu.decorated.function import decorated
from liftgpu.decorator import parallel_loop
from liftgpu.errors import DeviceError
from liftgpu.options import device_name
from liftgpu.reports.report import Report
from liftgpu.runtime.cost import profile
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.plugins import is_allowed


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call the function on copies of its data, and report where its loops ran and why.

    A function that is not decorated is taken as if it had a bare `@parallel_loop`. So that every
    device is predicted for, this starts the drivers, and calibrates briefly what never has been.
    """
    if isinstance(function, MethodType):
        return explain(function.__func__, function.__self__, *args, **kwargs)
    if isinstance(function, partial):
        return explain(function.func, *function.args, *args, **function.keywords | kwargs)
    lifted = decorated(function) or decorated(parallel_loop(function))
    assert lifted
    named = (
        x.partition(":")[0] for mark in lifted.marks for x in device_name(mark.options).split("+")
    )
    for device in registry.usable(dict.fromkeys([*registry.BACKENDS, *filter(is_allowed, named)])):
        if profile.of(device).basis == profile.GUESSED:
            with contextlib.suppress(DeviceError):  # the call says so, if it wants that device
                calibrate_briefly(device)
    return lifted.rehearse(args, kwargs)
