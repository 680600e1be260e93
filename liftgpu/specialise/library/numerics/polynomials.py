"""Instances of `np.poly1d`, given or made, which a kernel can only call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.packing.read_set import volatile
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Compound, Given, literal
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import guard_for, lowering
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.numerics import parameters


@dataclass(frozen=True)
class Polynomial(Compound):
    """One that an iteration makes. As in NumPy, it shares the array of its coefficients."""

    def describe(self) -> str:
        return "a `poly1d`"


@guard_for(np.poly1d)
def _guard(_: object, polynomial: object) -> ClassGuard:
    return ClassGuard(np.poly1d)


@volatile
def _read_coefficients(polynomial: Any, _: None) -> Any:
    return polynomial.coeffs


@lowering(np.poly1d)
def _make(ctx: Specialiser, c_or_r: AbstractValue) -> AbstractValue:
    """A leading zero is a fault, since NumPy drops it."""
    coefficients = parameters.array(parameters.REALS, 1)(ctx, c_or_r)
    if not coefficients:
        raise Unsupported(f"`poly1d` of {c_or_r.shape.describe()}")
    ctx.builder.check(ctx.truth(ctx.operate("getitem", coefficients, literal(0))))
    return abstract.compound(Polynomial, [coefficients])


@protocol.call.register(np.poly1d, Polynomial)
def _call(
    ctx: Specialiser,
    polynomial: AbstractValue,
    given: Sequence[AbstractValue],
    keywords: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    if keywords or len(given) != 1:
        return None
    if isinstance(polynomial.shape, Given):
        source = polynomial.shape.source
        coefficients = ctx.inputs.get(_read_coefficients, source, None, "coefficients")
    else:
        (coefficients,) = abstract.parts(polynomial)
    return ctx.apply(np.polyval, coefficients, *given)
