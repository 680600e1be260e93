"""Run plain Python loops on a GPU or on CPU threads, with the result that CPython gives.

The names in `__all__` are the whole public interface. Every module is private.
"""

from liftgpu.decorator import parallel_loop
from liftgpu.errors import DeviceError, LiftError, LiftWarning
from liftgpu.managed import empty, to_device, zeros
from liftgpu.runtime.registry import devices

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "LiftError",
    "LiftWarning",
    "devices",
    "empty",
    "parallel_loop",
    "to_device",
    "zeros",
]
