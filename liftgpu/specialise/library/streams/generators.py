"""How a kernel holds a generator: as views of the arrays that have its state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import integer
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Compound
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.rivals import read_has_rivals
from liftgpu.specialise.library.streams.states import Layout


@dataclass(frozen=True)
class RandomStream(Compound):
    """A generator: a view of its state and perhaps one of the normal number that it has put by."""

    kind: type
    layout: Layout

    def python_class(self) -> type:
        return self.kind


def new_stream(ctx: Specialiser, kind: type, layout: Layout, *words: int) -> AbstractValue:
    """Return a generator that the iteration makes, with arrays that have yet to be seeded.

    They have so many 32-bit words, but are made of doubles, which are aligned for anything.
    """
    if ctx.is_program:
        raise Unsupported("a random generator beside array statements")
    arrays = (views.allocate(ctx, np.float64, [integer(-(-n // 2))]).view() for n in words)
    return abstract.compound(RandomStream, list(arrays), kind, layout)


# Returns the `RandomStream` of a given generator. Each class of generator has a rule.
open_stream = protocol.Operation[[], AbstractValue]()


def stream_of(ctx: Specialiser, generator: AbstractValue) -> AbstractValue:
    if ctx.is_program:  # which has NumPy make whole arrays of them
        raise Unsupported("a random draw beside array statements")
    if isinstance(generator.shape, RandomStream):
        return generator
    if not isinstance(generator.shape, abstract.Given):
        raise Unsupported("a draw from one of several generators in a list")
    if static(ctx.inputs.get(read_has_rivals, FRAME, None, "")):
        raise Unsupported("a draw from a generator that another thread may be using")
    return open_stream.require("a draw from", ctx, generator)
