"""Reading and making DLPack capsules for memory on a CUDA device."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

CPU, CUDA = 1, 2
_CODES = "iuf..cb"  # NumPy's kind for each of DLPack's type codes
_NAME = b"dltensor"


class TensorLayout(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None for C's order
    dtype: np.dtype[Any]


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which `DLManagedTensor` starts."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def _api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_pointer = _api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)


def read(capsule: object) -> TensorLayout | None:
    """The capsule is not consumed, so it still owns the memory. None if NumPy has no such type."""
    tensor = _Tensor.from_address(_pointer(capsule, _NAME))
    if tensor.lanes != 1 or (kind := _CODES[tensor.code : tensor.code + 1]) in ("", "."):
        return None
    dtype = np.dtype(f"{kind}{tensor.bits // 8}")
    strides = (
        tuple(n * dtype.itemsize for n in tensor.strides[: tensor.ndim]) if tensor.strides else None
    )
    return TensorLayout(
        (tensor.data or 0) + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), strides, dtype
    )


def on_device(capsule: object, index: int) -> object:
    """Relabel the capsule of a NumPy array whose address is on a GPU.

    NumPy's own deleter then keeps the array alive for as long as the consumer needs it.
    """
    tensor = _Tensor.from_address(_pointer(capsule, _NAME))
    tensor.device_type, tensor.device_id = CUDA, index
    return capsule
