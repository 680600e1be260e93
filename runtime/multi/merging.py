"""Arrays that every chunk of a run writes all over: each works on its own, and those are merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.codegen.plan import Plan
from liftgpu.ir.operators import PRIMITIVES, identity
from liftgpu.ir.types import Scalar
from liftgpu.runtime.launch.partition import Chunk
from liftgpu.runtime.memory.job import ArraySlice
from liftgpu.runtime.memory.stores import differs

_EXTREMES = {"max": np.less, "min": np.greater}


class Merger:
    """A chunk starts an updated array from the operator's identity, and a scratch array from
    anything. Of that only the last chunk's counts, so that one keeps the array itself."""

    def __init__(self, plan: Plan, chunks: Sequence[Chunk]) -> None:
        operators = {update.array: update.operator for update in plan.updates}
        self._totals: list[tuple[NDArray[Any], NDArray[Any], str, Scalar]] = []
        for chunk in chunks if len(chunks) > 1 else ():
            for k, part in enumerate(chunk.parts):
                if operator := operators.get(part.array):
                    chunk.parts[k] = own = _private(part)
                    own.host[...] = empty = identity(operator, part.array.type)
                    self._totals.append(
                        (part.host[part.written], own.host[own.written], operator, empty)
                    )
                elif part.array in plan.scratch and chunk is not chunks[-1]:
                    chunk.parts[k] = _private(part)

    @np.errstate(all="ignore")
    def merge(self) -> None:
        """Merge the chunks in order, into those elements alone that they have changed."""
        for target, terms, operator, empty in self._totals:
            if operator in _EXTREMES:
                np.copyto(target, terms, where=_EXTREMES[operator](target, terms))
            else:
                changed = differs(terms, np.full_like(terms, empty))
                PRIMITIVES[operator].function(target, terms, out=target, where=changed)


def _private(part: ArraySlice) -> ArraySlice:
    rows = part.touched
    return part.excerpt(np.zeros(part.host[rows].shape, part.array.type.dtype))._replace(
        shared=False
    )
