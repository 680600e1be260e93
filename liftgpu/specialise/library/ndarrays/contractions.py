"""`einsum`, as a sum of products for each element of its result."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Value
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core.abstract import AbstractValue, Storage, literal, whole_number
from liftgpu.specialise.core.guards import ArrayGuard
from liftgpu.specialise.core.registry import lowering
from liftgpu.specialise.core.scalars import Scalars
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.ndarrays import array_reductions, arrays, strides
from liftgpu.specialise.library.ndarrays.arrays import as_array, element, extents, kind_of
from liftgpu.specialise.library.ndarrays.views import ONE


class Contraction(NamedTuple):
    """A label for each axis of each operand, and of the result."""

    operands: Sequence[str]
    result: str

    @staticmethod
    def of(subscripts: object, ranks: Sequence[int]) -> Contraction | None:
        """Return None for subscripts that have an ellipsis, or that NumPy would refuse."""
        if type(subscripts) is not str:
            return None
        given, arrow, result = (x.replace(" ", "") for x in subscripts.partition("->"))
        operands, labels = given.split(","), given.replace(",", "")
        if not arrow:
            result = "".join(sorted(x for x in labels if labels.count(x) == 1))
        is_plain = labels.isascii() and labels.isalpha() and [*map(len, operands)] == [*ranks]
        is_valid = len(set(result)) == len(result) and set(result) <= set(labels)
        return Contraction(operands, result) if is_plain and is_valid else None

    @property
    def summed(self) -> str:
        return "".join(dict.fromkeys(x for x in "".join(self.operands) if x not in self.result))

    def own(self, operand: int) -> str:
        """Return the labels of the result that only this one of two operands has."""
        return "".join(x for x in self.result if x not in self.operands[1 - operand])

    @property
    def is_matrix_product(self) -> bool:
        return len(self.operands) == 2 and all([self.summed, self.own(0), self.own(1)])


@lowering(np.einsum)
def _einsum(
    ctx: Specialiser, subscripts: AbstractValue, /, *operands: AbstractValue
) -> AbstractValue:
    """An axis that NumPy would broadcast is a fault."""
    factors = [as_array(ctx, x) for x in operands]
    found = Contraction.of(static(subscripts), [len(extents(x)) for x in factors])
    if not found or (len(factors) == 1 and not found.summed):  # which is a view
        raise Unsupported("`np.einsum` with these subscripts")
    if ctx.on_host and (found.is_matrix_product or not found.result):
        raise Unsupported("a contraction that a library does better")
    kind = np.result_type(*(kind_of(ctx, x) for x in factors)).type
    if kind in (np.bool_, np.float16):
        raise Unsupported(f"`np.einsum` of `{kind.__name__}`")
    if NUMBERS[kind].part.is_float:
        Scalars(ctx.builder, ctx.context.exact).inexact("`np.einsum` of floats")
    lengths: dict[str, Value] = {}
    for labels, factor in zip(found.operands, factors, strict=True):
        strides.require_c_order(ctx, factor, "`np.einsum`")
        ctx.spare(factor)
        for label, length in zip(labels, extents(factor), strict=True):
            arrays.check_same(ctx, lengths.setdefault(label, length), length)

    def product(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        fixed = (x.leaves[0] for x in parts[len(factors) :])
        index = dict(zip(found.result + found.summed, (*fixed, *at), strict=True))
        pairs = zip(parts, found.operands, strict=False)
        numbers = (element(ctx, x, [index[k] for k in labels]) for x, labels in pairs)
        cast = (ctx.objects.cast(x, kind) for x in numbers)
        return functools.reduce(partial(ctx.operate, "mul"), cast)

    def total(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        sizes, given = [lengths[k] for k in found.summed], [*parts, *map(whole_number, at)]
        if not sizes:  # NumPy adds it to a zero, which has no sign
            return ctx.operate("add", ctx.objects.cast(literal(0), kind), product(given, ()))
        return array_reductions.sum_of_products(
            ctx, arrays.unmade(ctx, kind, sizes, given, product), kind
        )

    if not found.result:
        return total(factors, ())
    storage = _storage(ctx, found, lengths) if found.result[1:] else None
    result = arrays.unmade(ctx, kind, [lengths[k] for k in found.result], factors, total)
    return arrays.made(ctx, strides.store(ctx, result, storage))


def _storage(ctx: Specialiser, how: Contraction, lengths: dict[str, Value]) -> Storage:
    """Ask NumPy for the result's order, in which an axis of length 1 has no say."""
    sizes = {label: 1 if strides.is_one(ctx, length) else 2 for label, length in lengths.items()}
    for label in (label for label, size in sizes.items() if size > 1):
        ctx.builder.check(ctx.builder.apply("ne", lengths[label], ONE))
    samples = (np.zeros([sizes[label] for label in labels]) for labels in how.operands)
    result = np.einsum(f"{','.join(how.operands)}->{how.result}", *samples)
    return Storage(ArrayGuard.of(result, 0).order)
