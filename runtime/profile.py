"""The measured parameters of a device, and the guesses that stand in until it has been measured."""

from __future__ import annotations

import functools
import json
from dataclasses import asdict, dataclass, replace

from liftgpu.runtime import cache
from liftgpu.runtime.cpu import Cpu, thread_count
from liftgpu.runtime.device import Device

_VERSION = 1  # part of the key, since a profile in the cache can always be measured again


@dataclass(frozen=True)
class Profile:
    compile_seconds: float
    launch_seconds: float  # of a run with nothing to do or copy
    work_rate: float  # additions a second, on the whole device
    serial_rate: float  # the same for one item, whose operations wait for each other
    memory_rate: float  # bytes a second, between the device and the memory that it works in
    copy_seconds: float = 0.0  # the latency of one copy
    upload_rate: float = float("inf")
    download_rate: float = float("inf")


_GPU = Profile(0.15, 100e-6, 2e12, 3e8, 5e11, 20e-6, 7e9, 7e9)
_CORE = Profile(0.2, 40e-6, 3e9, 1.5e9, 1e10)

_measured: dict[Device, Profile | None] = {}


@functools.cache
def guess(backend: str, device: Device | None) -> Profile:
    """A backend that has not been asked for its devices is hoped to have a GPU."""
    if backend != "cpu" and (device is None or device.is_gpu):
        return _GPU
    cpu = replace(_CORE, work_rate=_CORE.work_rate * thread_count())
    if backend == "cpu":
        return cpu
    return replace(
        cpu, compile_seconds=1.0, launch_seconds=2e-4, upload_rate=5e9, download_rate=5e9
    )


def measured(device: Device) -> Profile | None:
    if device not in _measured:
        stored = cache.read(_key(device))
        _measured[device] = Profile(**json.loads(stored)) if stored else None
    return _measured[device]


def keep(device: Device, profile: Profile) -> None:
    _measured[device] = profile
    cache.write(_key(device), json.dumps(asdict(profile)).encode())


def _key(device: Device) -> str:
    threads = device.threads if isinstance(device, Cpu) else 0
    return cache.key(f"profile {_VERSION} {threads}", device.identity)
