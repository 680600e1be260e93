"""Running passes. After each, the IR is verified or printed if the environment asks for that."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from liftgpu.ir.budget import Budget
from liftgpu.ir.core import Function
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.printer import to_text
from liftgpu.ir.verifier import verify
from liftgpu.options import debugging

_IR = TypeVar("_IR", Function, Kernel)
_Setting = TypeVar("_Setting")


def after(name: str, ir: _IR) -> _IR:
    """Return what the pass of this name has made, once it has been printed and verified."""
    wanted = os.environ.get("LIFTGPU_PRINT_IR", "").replace(",", " ").split()
    with Budget(math.inf):  # so that debugging does not change which loops are compiled
        if name in wanted or "all" in wanted:
            print(f"# after {name}\n{to_text(ir)}", file=sys.stderr)
        if debugging():
            verify(ir)
    return ir


@dataclass(frozen=True)
class Pass(Generic[_Setting]):
    name: str
    function: Callable[[Kernel, _Setting], Kernel]
    parallel: bool = False  # a loop that runs in order skips it


def run(
    passes: Iterable[Pass[_Setting]], kernel: Kernel, setting: _Setting, in_order: bool
) -> Kernel:
    for step in passes:
        if not (step.parallel and in_order):
            kernel = after(step.name, step.function(kernel, setting))
    return kernel
