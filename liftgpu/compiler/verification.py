"""With LIFTGPU_DEBUG, the verifier checks what each pass has made."""

from __future__ import annotations

from typing import TypeVar

from liftgpu.ir.core import Function
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.verifier import verify
from liftgpu.options import debugging

_Model = TypeVar("_Model", Function, Kernel)


def verified(model: _Model) -> _Model:
    if debugging():
        verify(model)
    return model
