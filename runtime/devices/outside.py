"""Taking in the devices of another package, so that whatever goes wrong in them stays there."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from typing import Any

from liftgpu.codegen.dialects import LANGUAGES
from liftgpu.errors import DeviceError
from liftgpu.runtime.devices.device import Accelerator, Device
from liftgpu.runtime.devices.errors import BuildError, Missing
from liftgpu.runtime.devices.plugins import EntryPoint
from liftgpu.runtime.support.signals import pass_on_if_signalled

_IN_TURN = ("launch", "upload", "download", "copy", "clear")


def admit(entry: EntryPoint, taken: Callable[[], Collection[Device]]) -> list[Device]:
    """The entry point's devices. Raises `Missing` if there is none, or one is not fit for use."""
    remedy = f"Mend or uninstall the package `{entry.package}`."
    try:
        found = pkgutil.resolve_name(entry.target)()
    except DeviceError as error:
        raise Missing(str(error), f"It comes from the package `{entry.package}`.") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, Exception):
            pass_on_if_signalled(error)
        raise Missing(f"`{entry.target}` failed with {_told(error)}", remedy) from None
    devices = list(found) if isinstance(found, list | tuple) else [found]
    if not devices:
        raise Missing("None was found.", f"It comes from the package `{entry.package}`.")
    for k, device in enumerate(devices):
        if defect := _defect(device, [*taken(), *devices[:k]]):
            raise Missing(f"`{entry.target}` gave a `{type(device).__name__}`, {defect}.", remedy)
    for device in devices:
        device.identity = f"{entry} {type(device).__qualname__} {device.identity}"
        _shield(device)
    return devices


def _defect(device: object, taken: Collection[Device]) -> str:
    if any(device is other for other in taken):
        return "which already has a name"
    if not isinstance(device, Accelerator):
        return "which is not a `liftgpu.backend.Accelerator`"
    if "staging" not in vars(device):
        return "which did not call `super().__init__`"
    if getattr(device, "language", None) not in tuple(LANGUAGES):
        return f"whose `language` is none of {', '.join(map(repr, LANGUAGES))}"
    if type(device).launch is Device.launch:
        return "which has no method `launch`"
    return ""


def _shield(device: Accelerator) -> None:
    """Make its methods raise only `DeviceError`, and its launches and copies take turns."""
    turn, freely = threading.RLock(), contextlib.nullcontext()
    for name in (*_IN_TURN, "compile", "load", "allocate", "free"):
        lock = turn if name in _IN_TURN else freely
        setattr(device, name, functools.partial(_call, name, getattr(device, name), lock))
    device.active = functools.partial(_within, device.active)  # type: ignore[method-assign]


@contextlib.contextmanager
def _within(active: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        _call("active", lambda: stack.enter_context(active()), contextlib.nullcontext())
        yield


def _call(
    name: str, method: Callable[..., Any], lock: AbstractContextManager[Any], /, *arguments: Any
) -> Any:
    failure = BuildError if name in ("compile", "load") else DeviceError
    try:
        with lock:
            result = method(*arguments)
    except DeviceError as error:
        raise failure(str(error)) from error
    except Exception as error:
        pass_on_if_signalled(error)
        raise failure(f"Its method `{name}` raised {_told(error)}") from error
    if name == "compile" and not isinstance(result, bytes):
        raise failure(f"Its method `compile` gave a `{type(result).__name__}`, and not bytes.")
    if name == "load" and not (isinstance(result, list) and len(result) == len(arguments[1])):
        raise failure("Its method `load` did not give a list with a kernel for each entry.")
    return result


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".: ") + "."
