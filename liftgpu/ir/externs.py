"""Native functions that a kernel calls on the host's cores.

One of a library is called by its address. That is the operation's first operand, and an argument of
the kernel, so the generated source is the same in every process. One of liftgpu's own is a *helper*
in `codegen/include/`, which the kernel's source then has.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftgpu.ir.types import Scalar, Type

# The type of a parameter that is a pointer. Its operand is an `I64`, as `address_of` gives.
POINTER = Type.OBJECT


@dataclass(frozen=True)
class Extern:
    """A function with C's calling convention, which returns for any arguments and never raises."""

    name: str  # as the user knows it
    parameters: tuple[Type, ...]  # real numbers and `POINTER`
    result: Type | None
    cost: int = 60  # in additions
    python_cost: int = 20  # of the call that it replaces, in CPython's operations on numbers
    helper: str = ""  # its name in C, if it is one. It then has no address
    is_draw: bool = False  # it takes random numbers from a stream
    # For a draw: one that makes many. It takes where to put them and how many, after the others.
    fill: Extern | None = None

    @property
    def operand_types(self) -> list[Type]:
        """The types of the address, if it has one, and of the arguments."""
        types = self.parameters if self.helper else (POINTER, *self.parameters)
        return [Type.I64 if type is POINTER else type for type in types]

    def evaluate(self, address: int, *arguments: Scalar) -> Any:
        """Call it from Python. A helper has to be compiled first, to have an address."""
        result = self.result and _c_type(self.result)
        prototype: Callable[[int], Any] = ctypes.CFUNCTYPE(result, *map(_c_type, self.parameters))
        return prototype(address)(*arguments)


def _c_type(type: Type) -> Any:
    return ctypes.c_void_p if type is POINTER else np.ctypeslib.as_ctypes_type(type.dtype)
