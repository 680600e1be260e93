"""How a string outlives a kernel in a variable: as a number by which the host finds it again."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.core import Value, integer
from liftgpu.ir.types import Type
from liftgpu.packing import text
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.boxes import Boxes
from liftgpu.specialise.library.ndarrays.views import ZERO
from liftgpu.specialise.library.text import strings

# A part of an array is its start times this, plus its length. A longer one is a fault.
_LENGTHS = 1 << 24


def _read_characters(*_: object) -> Boxes:
    return Boxes(chr)


def _read_itself(string: object, _: None) -> Boxes:
    return Boxes(lambda _: string)


def _read_constant(_: object, string: object) -> Boxes:
    return _read_itself(string, None)


def _read_parts(codes: NDArray[Any], form: tuple[type, tuple[str, ...]]) -> Boxes:
    return Boxes(partial(_part, codes, *form))


def _part(codes: NDArray[Any], kind: type, cases: tuple[str, ...], place: int) -> Any:
    starts, lengths = np.divmod([place], _LENGTHS)
    return text.substrings(codes, starts, lengths, kind, cases)[0]


@protocol.reference.register(*strings.CLASSES)
def _reference(ctx: Specialiser, string: AbstractValue) -> tuple[int, Value] | None:
    match string.shape:
        case strings.Character():
            code = ctx.builder.convert(string.leaves[0], Type.I64)
            return ctx.inputs.take(_read_characters, FRAME, None, "").source, code
        case abstract.Static(constant):
            return ctx.inputs.take(_read_constant, FRAME, constant, "").source, ZERO
        case abstract.Given(source):
            return ctx.inputs.take(_read_itself, source, None, "").source, ZERO
        case strings.Text():
            return _of_span(ctx, strings.span(ctx, string))
    return None


def _of_span(ctx: Specialiser, span: strings.Span) -> tuple[int, Value] | None:
    if not span.is_given:
        return None
    builder, start = ctx.builder, span.flat_start(ctx)
    builder.check(builder.apply("lt", span.length, integer(_LENGTHS)))
    builder.check(builder.apply("lt", start, integer(Type.I64.high // _LENGTHS)))
    place = builder.apply("add", builder.apply("mul", start, integer(_LENGTHS)), span.length)
    parent = ctx.inputs.sources[span.array]
    return ctx.inputs.take(_read_parts, parent, (span.kind, span.cases), "").source, place
