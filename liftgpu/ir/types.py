"""The types of values in the IR."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

Scalar = bool | int | float | complex


class Type(enum.Enum):
    """A machine scalar, or `OBJECT` for a Python value whose type is not known yet."""

    OBJECT = "O"
    BOOL = "b1"
    I8 = "i1"
    I16 = "i2"
    I32 = "i4"
    I64 = "i8"
    U8 = "u1"
    U16 = "u2"
    U32 = "u4"
    U64 = "u8"
    F16 = "f2"
    F32 = "f4"
    F64 = "f8"
    C64 = "c8"
    C128 = "c16"

    def __init__(self, code: str) -> None:
        self.dtype: np.dtype[Any] = np.dtype(code)
        self.is_float = self.dtype.kind == "f"
        self.is_complex = self.dtype.kind == "c"
        self.is_signed = self.dtype.kind == "i"
        self.is_integer = self.dtype.kind in "iu"
        self.bits = 8 * self.dtype.itemsize
        # The least and greatest value. They have a meaning for integers and `BOOL` only.
        self.low = -(1 << self.bits - 1) if self.is_signed else 0
        self.high = self.low + (1 << self.bits) - 1 if self.is_integer else 1

    @property
    def part(self) -> Type:
        """The type of its real part."""
        return Type(f"f{self.dtype.itemsize // 2}") if self.is_complex else self

    def __str__(self) -> str:
        return self.name.lower()


# Python's own numbers, which NumPy treats as weakly typed (NEP 50).
PYTHON_NUMBERS: dict[type, Type] = {
    bool: Type.BOOL,
    int: Type.I64,
    float: Type.F64,
    complex: Type.C128,
}

# Every class of number that a kernel can hold, with the machine type that holds it.
NUMBERS: dict[type, Type] = PYTHON_NUMBERS | {
    dtype.type: Type(f"{dtype.kind}{dtype.itemsize}") for dtype in map(np.dtype, "?bhilqBHILQefdFD")
}
KINDS = tuple(NUMBERS)


class Marker(enum.Enum):
    UNBOUND = "unbound"

    def __repr__(self) -> str:
        return self.value


# What a variable holds before it is assigned.
UNBOUND = Marker.UNBOUND
