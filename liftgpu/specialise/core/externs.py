"""Calls of a library's native functions, for lowerings to make."""

from __future__ import annotations

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.ir.externs import Extern
from liftgpu.specialise.core.signature import FRAME, read_constant
from liftgpu.specialise.core.specialiser import Specialiser


def address_argument(ctx: Specialiser, extern: Extern, address: int) -> Value:
    """Return the argument of the kernel that holds the address of a library's function.

    It is the first operand for the builder's `call_pure_extern` and `call_extern`.
    """
    if ctx.is_program:  # whose scalar code may run in Python, and whose kernels on any device
        raise Unsupported(f"a call to `{extern.name}` outside a kernel")
    (argument,) = ctx.inputs.get(read_constant, FRAME, address, "function").leaves
    return argument
