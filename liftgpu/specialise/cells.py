"""The variables that nested functions assign. Each is a part of the path's state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from liftgpu.errors import Unsupported
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, AllocSite
from liftgpu.specialise.core.specialiser import Specialiser


@dataclass(frozen=True)
class Cell(AbstractType):
    alloc_site: AllocSite


def lower_cell(
    ctx: Specialiser, kind: str, name: str, operands: Sequence[AbstractValue]
) -> Sequence[AbstractValue]:
    """Lower one of the operations that `frontend.closures` describes, on the variable `name`."""
    state, variable = ctx.paths.state, operands[-1]
    if kind == "py.contents" and not isinstance(variable.shape, Cell):
        return [variable]
    if kind == "py.cell" and not ctx.is_program:
        state[cell := Cell(ctx.alloc_site())] = variable
        return [AbstractValue(cell)]
    if not (isinstance(variable.shape, Cell) and variable.shape in state):
        raise Unsupported(
            f"the nonlocal variable `{name}`, which outlives the calls that assign it"
        )
    if kind == "py.contents":
        return [state[variable.shape]]
    state[variable.shape] = abstract.bound(operands[0])
    return []
