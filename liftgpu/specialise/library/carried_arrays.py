"""Small arrays that each iteration of the outermost loop replaces, as `x = F @ x` does.

The variable's first array is *reused*: an iteration ends by copying its new array there. So the
kernel carries nothing but memory, which is undone at a fault as any other is. No program can tell,
as long as nothing else refers to either array.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from liftgpu.errors import Declined, Recurrence, Unsupported
from liftgpu.ir.kernel import Array
from liftgpu.packing.large_arrays import has_large_arrays
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, View
from liftgpu.specialise.core.signature import FRAME, Frame
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.views import Layout


def _read_is_small(array: Any, _: None) -> str:
    """A large one is better left to an array program."""
    is_plain = array.ndim and array.dtype.isnative and array.flags.writeable
    return "small" if is_plain and not has_large_arrays([array]) else ""


def _read_is_private(frame: Frame | None, variable: str) -> str:
    """A cached launch has no frame, and so never reuses an array."""
    return "private" if frame and variable in frame.private else ""


def can_reuse(ctx: Specialiser, start: AbstractValue, value: AbstractValue) -> bool:
    """Whether a variable that starts as the one may end an iteration as the other."""
    if value == start or not isinstance(start.shape, View):
        return False
    if start.shape != View.of(start.shape.array):
        return False
    source = ctx.inputs.sources.get(start.shape.array)
    if source is None or not all(arrays.is_array(x) for _, x in abstract.cases(value)):
        return False
    return bool(static(ctx.inputs.get(_read_is_small, source, None, "")))


def is_reused(ctx: Specialiser, array: Array) -> bool:
    return ("reused", array) in ctx.assumptions


def reuse(
    ctx: Specialiser, starts: Mapping[str, AbstractValue], values: Mapping[str, AbstractValue]
) -> None:
    """Copy the value of each variable to the array with which it started."""
    homes = {name: Layout.of(start) for name, start in starts.items()}
    if all(x in starts.values() for value in values.values() for _, x in abstract.cases(value)):
        raise _refusal(next(iter(starts)))  # a mere swap of buffers, which is for a region
    _check_unshared(ctx, starts, values)
    _check_start(ctx, starts, values)
    for home in homes.values():
        ctx.assumptions.want(("reused", home.array))
    strides.track(ctx, kept=True)
    # All are read before any is written, since one may be made of another's old elements.
    staged = {name: _staged(ctx, name, homes[name], values[name]) for name in homes}
    for name, copy in staged.items():
        views.prepare_store(ctx, homes[name].array)
        arrays.copy_into(ctx, homes[name], copy)


def _refusal(variable: str) -> Unsupported:
    return Unsupported(f"an array, kept in `{variable}` for later")


def _check_unshared(
    ctx: Specialiser, starts: Mapping[str, AbstractValue], values: Mapping[str, AbstractValue]
) -> None:
    """Each value has to be a new array, or one that a reused variable gives up."""
    holders = Counter[Hashable]()
    for name, value in values.items():
        cases = [case for _, case in abstract.cases(value)]
        identities = set(map(strides.identity_of, cases))
        holders.update(identities)
        are_free = (
            x in starts.values()
            or (strides.is_whole(ctx, x) and ctx.is_fresh(strides.identity_of(x)))
            for x in cases
        )
        if not all(are_free) or any(holders[x] > 1 for x in identities):
            raise _refusal(name)


def _check_start(
    ctx: Specialiser, starts: Mapping[str, AbstractValue], values: Mapping[str, AbstractValue]
) -> None:
    """Have the loop run in order. CPython's first iteration often leaves arrays that will do."""

    def form(array: AbstractValue) -> tuple[type, int]:
        return arrays.kind_of(ctx, array), len(arrays.extents(array))

    for name, start in starts.items():
        is_alike = all(form(x) == form(start) for _, x in abstract.cases(values[name]))
        if not (is_alike and static(ctx.inputs.get(_read_is_private, FRAME, name, ""))):
            cause = f"It replaces the array in `{name}`, which is shared or changes its type."
            raise Declined(cause, passing=True)
    if not ctx.context.in_order:
        raise Declined(Recurrence(*starts).reason)


def _staged(ctx: Specialiser, variable: str, home: Layout, value: AbstractValue) -> AbstractValue:
    """Return a copy. A value of another shape is a fault."""
    lengths = home.array.shape
    copy = views.allocate(ctx, ctx.inputs.elements[home.array], lengths)

    def stage(case: AbstractValue) -> list[AbstractValue]:
        storage = strides.like(ctx, case)
        if not storage or storage.order != home.array.order:
            raise _refusal(variable)
        for length, extent in zip(lengths, arrays.extents(case), strict=True):
            arrays.check_same(ctx, length, extent)
        arrays.copy_into(ctx, copy, ctx.consult(case, repeatedly=False))
        return []

    ctx.paths.switch(abstract.cases(value), stage)
    return copy.view()
