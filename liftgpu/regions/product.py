"""liftgpu's own kernel for a product of matrices, on a device that has no library for it.

It is compiled from plain loops, and gets its tiles as any user's would.
"""

from __future__ import annotations

import builtins
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.compiler.pipeline import LoopCompiler
from liftgpu.dispatch.strategy import Choice
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.lift import ITERABLE
from liftgpu.options import Candidate, Options
from liftgpu.specialise.core.signature import Frame

_Array = NDArray[Any]


def product(out: _Array, a: _Array, b: _Array, zero: Any) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            total = zero
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@functools.cache
def _compiler() -> LoopCompiler:
    graph = Graph(product.__code__, versions.current())
    outermost = graph.loops[0]
    return LoopCompiler(outermost, {outermost.site: Candidate("i", False, Options())})


def product_job(out: _Array, a: _Array, b: _Array) -> Choice:
    """Sums are taken in double precision, to be as accurate as BLAS's. Raises `Declined`."""
    zero = np.result_type(out, np.float64).type(0)
    variables = {"out": out, "a": a, "b": b, "zero": zero, ITERABLE: range(len(out))}
    return Choice(*_compiler().parallel(Frame(variables, globals(), vars(builtins))))
