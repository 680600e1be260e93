"""What C code needs to call the CUDA driver itself, and PyCUDA does not show."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any

from liftgpu.errors import DeviceError


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def addresses(functions: Sequence[str]) -> list[int]:
    """Raises `DeviceError` if the driver is too old to have them, or to load a `Module`."""
    try:
        names = (*functions, "cuLibraryLoadData")
        return [ctypes.addressof(ctypes.c_char.in_dll(_driver(), x)) for x in names][:-1]
    except (OSError, ValueError) as error:
        raise DeviceError(f"The CUDA driver cannot be called from C ({error}).") from None


def _call(function: str, *arguments: Any) -> None:
    if error := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"`{function}` failed with error {error}.")


class Module:
    """A binary, which is loaded a second time if a handle of one of its kernels is asked for."""

    def __init__(self, binary: bytes) -> None:
        self._binary = binary
        self._functions: dict[str, int] = {}

    @functools.cached_property
    def _library(self) -> c_void_p:
        """Unlike a module of the driver's, that may be unloaded with no context current."""
        library, no_options = c_void_p(), (None, None, 0)
        _call("cuLibraryLoadData", byref(library), self._binary, *no_options, *no_options)
        weakref.finalize(self, _driver().cuLibraryUnload, library).atexit = False
        return library

    def function(self, entry: str) -> int:
        """Return the kernel's handle. Its device must be active."""
        if entry not in self._functions:
            kernel, function = c_void_p(), c_void_p()
            _call("cuLibraryGetKernel", byref(kernel), self._library, entry.encode())
            _call("cuKernelGetFunction", byref(function), kernel)
            self._functions[entry] = function.value or 0
        return self._functions[entry]
