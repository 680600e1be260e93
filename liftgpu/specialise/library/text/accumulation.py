"""`result += piece`, where the string grows from one iteration of the outermost loop to the next.

It is a reduction whose order matters. So each iteration sends its code points to an append buffer,
and the host adds them all to the string at once.
"""

from __future__ import annotations

from typing import Any

from liftgpu.errors import Recurrence
from liftgpu.ir.core import Value
from liftgpu.packing.columns import LENGTH, Column
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library import emission
from liftgpu.specialise.library.boxes import Boxes
from liftgpu.specialise.library.ndarrays.views import ZERO
from liftgpu.specialise.library.text import strings
from liftgpu.specialise.library.text.operations import operand


def _read_pieces(start: str | bytes, variable: str) -> list[Any]:
    """Return a new list for the append buffer to extend."""
    return [start]


def _read_joined(pieces: Column, kind: type) -> Boxes:
    return Boxes(lambda _: kind().join(pieces.objects[0]))


def accumulate(
    ctx: Specialiser, variable: str, start: AbstractValue, piece: AbstractValue
) -> tuple[int, Value]:
    """Add a piece to the variable, and return a reference to what that will then hold."""
    strings.require_kernel(ctx)
    kind = start.shape.python_class()
    if kind not in (str, bytes):
        raise Recurrence(variable)
    if isinstance(start.shape, abstract.Bytes):
        source = ctx.inputs.sources[start.shape.array]
    elif isinstance(start.shape, abstract.Given):
        source = start.shape.source
    else:
        assert isinstance(start.shape, abstract.Static)
        ctx.inputs.relax(start.shape.source)
    pieces = ctx.inputs.take(_read_pieces, source, variable, variable)
    suffix = abstract.compound(strings.Suffix, [operand(start, piece)])
    emission.send(ctx, pieces.object, LENGTH, None, suffix)
    return ctx.inputs.take(_read_joined, pieces.source, kind, "").source, ZERO
