"""The rows of a local list of lists, once some row changes its length.

Such a row is known by the number of its *header*, which has its start in the pool, its length and
its capacity. A row that is full moves to the end of the pool, with twice the capacity.
"""

from __future__ import annotations

from liftgpu.ir.core import Value, integer
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, List, Row, whole_number
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library import lists, sequences
from liftgpu.specialise.library.loops import each
from liftgpu.specialise.library.ndarrays.views import ONE

_LEAST_CAPACITY = integer(4)


class _Header:
    """The header of a row whose length the source is about to change."""

    def __init__(self, ctx: Specialiser, row: AbstractValue) -> None:
        pool = abstract.parts(row)[0]
        assert isinstance(pool.shape, List)
        ctx.assumptions.need(("has headers", pool.shape.alloc_site.origin))
        self.pool = lists.changeable(ctx, pool, resized=True)
        assert self.pool.headers
        self._ctx, self._headers, self._number = ctx, self.pool.headers, row.leaves[0]

    def read(self) -> tuple[Value, ...]:
        return sequences.list_item(self._ctx, self._headers, self._number).leaves

    def write(self, start: Value, length: Value, capacity: Value) -> None:
        fields = abstract.pack([whole_number(x) for x in (start, length, capacity)])
        lists.store(self._ctx, self._headers, self._number, fields)


@protocol.append.register(Row)
def _append(ctx: Specialiser, row: AbstractValue, item: AbstractValue) -> AbstractValue:
    header, apply = _Header(ctx, row), ctx.builder.apply
    _, length, capacity = header.read()
    ctx.paths.when(apply("eq", length, capacity), lambda: _move(ctx, header))
    start, length, capacity = header.read()
    lists.hand_over(ctx, item.shape)
    lists.store(ctx, header.pool, apply("add", start, length), item)
    header.write(start, apply("add", length, ONE), capacity)
    return NONE


def _move(ctx: Specialiser, header: _Header) -> None:
    apply, pool = ctx.builder.apply, header.pool
    (start, length, _), end = header.read(), sequences.list_length(ctx, pool)

    def copy(k: Value) -> None:
        item = sequences.list_item(ctx, pool, apply("add", start, k))
        lists.store(ctx, pool, apply("add", end, k), item)

    each(ctx, [length], copy)
    capacity = apply("max", apply("add", length, length), _LEAST_CAPACITY)
    lists.resize(ctx, pool, apply("add", end, capacity))
    header.write(end, length, capacity)


@protocol.truncate.register(Row)
def _truncate(ctx: Specialiser, row: AbstractValue, length: Value) -> AbstractValue:
    header = _Header(ctx, row)
    start, _, capacity = header.read()
    header.write(start, length, capacity)
    return NONE
