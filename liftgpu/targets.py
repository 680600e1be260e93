"""The targets of `kernel_source`."""

from __future__ import annotations

from collections.abc import Sequence

from liftgpu.codegen.dialects import DIALECTS, OPENCL_ON_CPU, Dialect
from liftgpu.errors import DeviceError
from liftgpu.options import FLOATS, Mark
from liftgpu.runtime.devices import convention, plugins, registry
from liftgpu.runtime.devices.spirv import to_spirv

SPIRV = "spirv"


def dialect_for(target: object) -> Dialect:
    if target == SPIRV:
        return OPENCL_ON_CPU  # which has no tiles, so that a user can tell how to launch it
    name, colon, index = str(target).partition(":")
    if name in DIALECTS:
        return DIALECTS[name]
    if plugins.entries(name) and (index.isdecimal() or not colon):
        return registry.find(str(target)).dialect
    raise DeviceError(f"There is no target {target!r}. Use 'cpu', 'opencl', 'cuda' or 'spirv'.")


def module(source: str, marks: Sequence[Mark]) -> bytes:
    """All its kernels are compiled alike, so the strictest mark decides about floats."""
    floats = min((mark.options.floats for mark in marks), key=FLOATS.index)
    return to_spirv(convention.completed(source, dialect_for(SPIRV), floats, is_gpu=True), floats)
