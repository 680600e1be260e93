"""Stores through a NumPy array that shares a column's memory, of which pandas knows nothing.

pandas copies at some points: `values` and `iterrows` take the whole frame, and a loop over times
reads ahead. A kernel copies at other points or not at all, and such a store would show that.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from liftgpu.errors import Declined
from liftgpu.ir.kernel import Array
from liftgpu.specialise.core.registry import guard_for
from liftgpu.specialise.core.signature import Arguments
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.dataframes import given, storage


@dataclass(frozen=True)
class _Stores:
    """A table or a vector, and the positions among a kernel's arrays of those that it writes."""

    adapter: storage.Table | storage.Vector
    written: tuple[int, ...]


@guard_for(_Stores)
def _reach_its_memory(arguments: Arguments, stores: _Stores) -> given.Fact:
    written = [arguments.arrays[k] for k in stores.written]
    memory = storage.memory_of(stores.adapter)
    return given.Fact(any(np.may_share_memory(x, y) for x in memory for y in written))


def _check(ctx: Specialiser, source: int, written: frozenset[Array]) -> None:
    positions = tuple(k for k, array in enumerate(ctx.inputs.arrays) if array in written)
    is_copy_written = not written.isdisjoint(ctx.inputs.stacks)  # which hides what it stands for
    if is_copy_written or ctx.inputs.take(_Stores, source, positions, "").guard.answer:
        name = ctx.inputs.names[source]
        raise Declined(f"It writes an array that may share memory with `{name}`.")


def require_unwritten(ctx: Specialiser, source: int) -> None:
    """Decline the loop if any array that it writes has the memory of that table or vector."""
    ctx.final_checks["aliases", source] = partial(_check, ctx, source)
