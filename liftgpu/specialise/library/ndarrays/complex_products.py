"""Products of arrays of complex numbers, rounded as NumPy's loops round them.

Those fuse one of the two multiplications in each part with the addition, where the processor can.
So `a * b` and `b * a` may differ in the last bit, and NumPy swaps them if it reuses a temporary `b`
for the result. The installed NumPy is asked which of those it does.
"""

from __future__ import annotations

import functools
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import FALSE, Value, integer
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.numpy_errors import check_complex
from liftgpu.specialise.core.scalars import Scalars
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.ndarrays import arrays, strides, views
from liftgpu.specialise.library.ndarrays.arrays import extents, is_array, kind_of


@functools.cache
def _fuses(kind: type) -> bool:
    """Whether the real part of the first factor is the one that is multiplied exactly."""
    x = 1 + 2.0 ** -(np.finfo(kind).nmant // 2 + 2)  # whose square is rounded down
    errors = np.multiply(np.full(16, complex(x, x), kind), np.full(16, complex(x, -x), kind)).imag
    if errors.any() and not (errors < 0).all():
        raise Unsupported("a product of complex arrays, which this NumPy rounds in its own way")
    return bool(errors.any())


@functools.cache
def _swaps(kind: type, left: type, is_number: bool) -> bool:
    """Whether a large temporary on the right changes the product, with this on the left."""
    b = np.arange(strides.ELIDED_BYTES // np.dtype(kind).itemsize, dtype=kind) * (1 / 3 + 1j / 7)
    a = left(1 / 11 + 1j / 13) if is_number else np.full(len(b), 1 / 11 + 1j / 13, left)
    return not np.array_equal(a * b.copy(), np.multiply(a, b))


def _kind(ctx: Specialiser, value: AbstractValue) -> type | None:
    return kind_of(ctx, value) if is_array(value) else value.shape.python_class()


def are_complex(ctx: Specialiser, *operands: AbstractValue) -> bool:
    return all(_kind(ctx, x) in (complex, np.complex64, np.complex128) for x in operands)


def check_vectorised(ctx: Specialiser, kind: type, *operands: AbstractValue) -> None:
    """NumPy may take a plain loop for one element, and for `complex64` that runs backwards."""
    if _fuses(kind):
        size = arrays.count_of(ctx, arrays.broadcast(ctx, operands)[0])
        ctx.builder.check(ctx.builder.apply("ne", size, views.ONE))
        for operand in operands if kind is np.complex64 else ():
            strides.require_forwards(ctx, operand, "a product of complex numbers")


def is_swapped(ctx: Specialiser, kind: type, a: AbstractValue, b: AbstractValue) -> Value:
    """Whether the operator `*` gives these to the ufunc in the other order."""
    reusable = [strides.is_temporary(ctx, x) and kind_of(ctx, x) is kind for x in (a, b)]
    left, apply = _kind(ctx, a), ctx.builder.apply
    assert left
    if reusable != [False, True] or len(extents(a)) not in (0, len(extents(b))):
        return FALSE
    if not (_fuses(kind) and _swaps(kind, left, not is_array(a))):
        return FALSE
    least = integer(strides.ELIDED_BYTES // np.dtype(kind).itemsize)
    alike = map(partial(apply, "eq"), extents(a), extents(b))
    return functools.reduce(partial(apply, "and"), alike, apply("le", least, arrays.size(ctx, b)))


def multiply(
    ctx: Specialiser, kind: type, a: AbstractValue, b: AbstractValue, swapped: AbstractValue
) -> AbstractValue:
    """Multiply two elements."""
    a, b, s = ctx.objects.cast(a, kind), ctx.objects.cast(b, kind), Scalars(ctx.builder)
    if not _fuses(kind):
        return ctx.operate("mul", a, b)
    (x, y), (u, v) = (s.parts(z.leaves[0]) for z in (a, b))
    real = s.apply("fma", x, u, s.apply("neg", s.apply("mul", y, v)))
    if swapped.leaves[0] != FALSE:
        pairs = (x, u), (y, v), (u, x), (v, y)
        x, y, u, v = (s.apply("select", swapped.leaves[0], other, own) for own, other in pairs)
    imag = s.apply("fma", x, v, s.apply("mul", y, u))
    product = ctx.builder.apply("complex", real, imag, type=NUMBERS[kind])
    check_complex(s, "mul", product, *a.leaves, *b.leaves)
    return abstract.number(kind, product)
