"""What the loops of `apply` and `map` pass to a function, and what they do with its result."""

from __future__ import annotations

import dataclasses

import numpy as np

from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.dataframes import (
    applied_loops,
    frames,
    given,
    rows,
    storage,
    vectors,
)
from liftgpu.specialise.library.dataframes.given import Frame, Series
from liftgpu.specialise.library.dataframes.storage import Table
from liftgpu.specialise.library.dataframes.vectors import Access

_TAGS: dict[abstract.AbstractType, int] = {
    Number(kind): tag for tag, kind in applied_loops.NUMBER_CLASSES.items()
}


@lowering(applied_loops.item_of)
def _item(ctx: Specialiser, series: AbstractValue, position: AbstractValue) -> AbstractValue:
    vector = frames.vector_of(ctx, frames.receiver(series, Series), Access.AS_OBJECT)
    vectors.required(vector)
    return vectors.item(ctx, vector, position.leaves[0], Access.AS_OBJECT)


def _has_extension_rows(table: Table) -> bool:
    return not isinstance(table.owner.iloc[0].dtype, np.dtype)


@lowering(applied_loops.row_of)
def _row(ctx: Specialiser, frame: AbstractValue, position: AbstractValue) -> AbstractValue:
    source = frames.receiver(frame, Frame).source
    style = rows.series_style(ctx, source, Access.AS_OBJECT, Access.ITERATION)
    if not style.common and given.ask(ctx, source, _has_extension_rows):
        style = dataclasses.replace(style, label_access=Access.SUBSCRIPT)
    style = dataclasses.replace(style, is_view=given.ask(ctx, source, storage.is_one_block))
    given.charge(ctx, given.ITEM)
    return rows.make(ctx, style, position.leaves[0])


@lowering(applied_loops.keep)
def _keep(
    ctx: Specialiser, results: AbstractValue, position: AbstractValue, result: AbstractValue
) -> AbstractValue:
    tags, words, others = abstract.parts(results)

    def keep(case: AbstractValue) -> list[AbstractValue]:
        tag = _TAGS.get(case.shape, applied_loops.OBJECT)
        ctx.operate("setitem", abstract.literal(tag), tags, position)
        if tag == applied_loops.OBJECT:
            ctx.apply(list.append, others, case)
            return []
        (value,) = case.leaves
        word = ctx.builder.apply("bits" if value.type.is_float else "convert", value, type=Type.I64)
        ctx.operate("setitem", abstract.number(np.int64, word), words, position)
        return []

    ctx.paths.switch(abstract.cases(result), keep)
    return NONE
