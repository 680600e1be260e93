"""The devices of this machine. A driver is started only when one of its devices is asked for."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import os
import threading

from liftgpu.errors import DeviceError
from liftgpu.runtime.device import Accelerator, Device, Missing

# Each is a module of this package with a function `discover`, and the library that it needs.
BACKENDS = {"cpu": "ctypes", "cuda": "pycuda", "opencl": "pyopencl"}

epoch = 0  # goes up whenever devices come or go
_found: dict[str, list[Device] | Missing] = {}
_lock = threading.RLock()


class DeviceInfo(str):
    """A device's name, which also describes it."""

    description = ""

    @property
    def name(self) -> str:
        return str(self)


def _info(name: str, description: str) -> DeviceInfo:
    info = DeviceInfo(name)
    info.description = description
    return info


def discover(backend: str) -> list[Device] | Missing:
    """A backend's devices, or why it has none."""
    global epoch
    if backend not in _found:
        with _lock:
            if backend not in _found:
                try:
                    _found[backend] = importlib.import_module(f"{__package__}.{backend}").discover()
                except Missing as missing:
                    _found[backend] = missing.with_traceback(None)
                epoch += 1
    return _found[backend]


def find(name: str) -> Device:
    backend, _, index = name.partition(":")
    found = discover(backend)
    if isinstance(found, Missing):
        raise DeviceError(f"The device {name!r} is not available. {found}")
    if int(index or 0) >= len(found):
        names = ", ".join(repr(device.name) for device in found)
        raise DeviceError(
            f"There is no device {name!r}. Use one of those that were found: {names}."
        )
    return found[int(index or 0)]


def candidates() -> dict[str, Device | None]:
    """The devices found so far, and None for each backend that is yet to be asked."""
    found: dict[str, Device | None] = {}
    for backend in BACKENDS:
        if isinstance(devices := _found.get(backend), list):
            found.update({device.name: device for device in devices if not device.flaw})
        elif devices is None and _installed(BACKENDS[backend]):
            found[backend] = None
    return found


@functools.cache
def _installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def devices() -> list[DeviceInfo]:
    """The devices that can run a loop here. This starts every driver."""
    found = [_info("python", "CPython itself")]
    for backend in BACKENDS:
        if isinstance(present := discover(backend), list):
            found += [
                _info(device.name, device.description) for device in present if not device.flaw
            ]
    return found


def missing() -> dict[str, Missing]:
    """Why a backend has no device here, or a device cannot be used."""
    reasons = {}
    for backend in BACKENDS:
        if isinstance(found := discover(backend), Missing):
            reasons[backend] = found
        else:
            reasons |= {device.name: device.flaw for device in found if device.flaw}
    return reasons


def _after_fork() -> None:
    """Drivers hang or abort in a forked child, even when they are only asked to free something."""
    global _lock, epoch
    _lock, epoch = threading.RLock(), epoch + 1
    for backend, found in _found.items():
        for device in found if isinstance(found, list) else ():
            device.after_fork()
            if isinstance(device, Accelerator):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
                _found[backend] = Missing(
                    "Its driver was started before this process forked, and cannot survive that.",
                    "Start processes with the `spawn` method.",
                )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
