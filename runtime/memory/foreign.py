"""Arrays of other libraries that lie on a CUDA device, such as CuPy's and PyTorch's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.analysis.dependence.mappings import Address
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.cuda import Cuda
from liftgpu.runtime.memory import dlpack
from liftgpu.runtime.memory.dlpack import TensorLayout
from liftgpu.runtime.memory.mirror import Mirror


def outline(layout: TensorLayout, owner: object, writable: bool = True) -> NDArray[Any]:
    """An array at the device's address, to reckon shapes and overlaps with. It must not be read."""
    interface = {
        "version": 3,
        "data": (layout.pointer, not writable),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": layout.dtype.str,
    }
    return np.asarray(Address(interface, owner))


def adapt(value: Any) -> tuple[NDArray[Any], Mirror] | None:
    """None for whatever is not such an array, or is one that liftgpu cannot use."""
    kind, writable = type(value), True
    if not (hasattr(kind, "__cuda_array_interface__") or hasattr(kind, "__dlpack_device__")):
        return None
    try:
        if any(hasattr(kind, lazy) and getattr(value, lazy)() for lazy in ("is_conj", "is_neg")):
            return None  # a tensor whose memory does not hold its values
        if interface := getattr(value, "__cuda_array_interface__", None):
            (pointer, read_only), strides = interface["data"], interface.get("strides")
            shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
            layout: TensorLayout | None = TensorLayout(
                pointer, shape, strides and tuple(strides), dtype
            )
            writable, layout = not read_only, None if interface.get("mask") else layout
        elif value.__dlpack_device__()[0] == dlpack.CUDA:
            layout = dlpack.read(value := value.__dlpack__())
        else:
            return None
    except (
        AttributeError,
        BufferError,
        KeyError,
        RuntimeError,
        TypeError,
        ValueError,
    ):  # it declines
        return None
    devices = registry.discover("cuda")
    if not (layout and isinstance(devices, list) and layout.dtype.isnative):
        return None
    if not np.prod(layout.shape):
        return np.empty(layout.shape, layout.dtype), Mirror(np.empty(0))
    view = outline(layout, value, writable)
    device = next((x for x in devices if isinstance(x, Cuda) and x.holds(layout.pointer)), None)
    if not device or any(n % view.itemsize for n in (layout.pointer, *view.strides)):
        return None
    device.wait_for_others()
    return view, Mirror.foreign(view, device)
