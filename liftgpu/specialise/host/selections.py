"""What a mask picks from an array, for as long as that need not be gathered.

In `a[mask] = f(b[mask])` and `a[mask].mean()`, each element can stay where it is. So a `Selection`
is an expression for all elements, together with the mask. Any other use of it has NumPy gather the
elements after all, on the next walk.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftgpu.errors import Obstacle, Unsupported
from liftgpu.ir.core import TRUE, Op, Value, integer
from liftgpu.ir.operators import IN_PLACE, OPERATORS, identity
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Method, Static, literal
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.host import libraries, reductions
from liftgpu.specialise.library.loops import either
from liftgpu.specialise.library.ndarrays import arrays, complex_products, indexing
from liftgpu.specialise.library.ndarrays.arrays import as_array, extents, kind_of, size

_ND: Any = np.ndarray
_REDUCTIONS: dict[Any, str] = {
    getattr(owner, name): name for owner in (np, _ND) for name in ("sum", "mean", "min", "max")
}


@dataclass(frozen=True)
class Selection(abstract.Compound):
    """Its items are two lazy arrays of one shape: the values, and the mask."""

    origins: frozenset[Hashable]  # of the subscripts from which it stems


def select(ctx: Specialiser, a: AbstractValue, mask: AbstractValue) -> AbstractValue | None:
    """Return None if it has to be gathered. NumPy would trap no error of the other elements."""
    is_full_mask = extents(mask) and len(extents(mask)) == len(extents(a))
    if not is_full_mask or kind_of(ctx, mask) is not np.bool_:
        return None
    if ctx.is_eager or ctx.builder.trapped:
        return None
    for own, length in zip(extents(mask), extents(a), strict=True):
        arrays.check_same(ctx, own, length)
    # These are lazy, so that it is noticed if their arrays change before they are read.
    parts = (arrays.mapped(ctx, kind_of(ctx, x), ctx.consult(x), lambda y: y) for x in (a, mask))
    return abstract.compound(Selection, list(parts), frozenset({ctx.origin}))


def holds_one(value: AbstractValue) -> bool:
    shape = value.shape
    return isinstance(shape.items[-1] if isinstance(shape, Method) else shape, Selection)


def gathered(ctx: Specialiser, value: AbstractValue) -> AbstractValue:
    """Have each selection gathered from the start, and return a stand-in until then."""
    if isinstance(value.shape, Method):
        return abstract.with_parts(value.shape, [gathered(ctx, x) for x in abstract.parts(value)])
    if not isinstance(value.shape, Selection):
        return value
    for origin in value.shape.origins:
        ctx.assumptions.want(("eager", origin))
    if not ctx.on_host:
        ctx.assumptions.review()
    return _picked(ctx, *abstract.parts(value))


def _picked(ctx: Specialiser, values: AbstractValue, mask: AbstractValue) -> AbstractValue:
    return libraries.call(ctx, libraries.picked, [arrays.made(ctx, x) for x in (values, mask)], {})


def lower(
    ctx: Specialiser, op: Op, operands: Sequence[AbstractValue]
) -> Sequence[AbstractValue] | None:
    """Lower an operation that is given selections, or return None if it needs their elements."""
    name, first = op.kind.removeprefix("py."), operands[0]
    with contextlib.suppress(Unsupported, Obstacle):
        if name == "bound":
            return []
        if name == "attribute" and (method := vars(_ND).get(op.attribute)) in _REDUCTIONS:
            return [abstract.compound(Method, [AbstractValue(Static(method)), first])]
        if name == "setitem":
            _assign(ctx, *operands)
            return []
        if name in OPERATORS:
            is_in_place = op.attribute == IN_PLACE
            if not (is_in_place and op.operands[0].name):  # which would have to see the change
                return [_elementwise(ctx, OPERATORS[name], operands, is_in_place)]
        if name == "call" and not op.attribute:
            receiver = abstract.parts(first) if isinstance(first.shape, Method) else [first]
            return [_call(ctx, *receiver, *operands[1:])]
    return None


def _call(ctx: Specialiser, callee: AbstractValue, *given: AbstractValue) -> AbstractValue:
    function: Any = callee.shape.value if isinstance(callee.shape, Static) else None
    if function is len and len(given) == 1:
        return ctx.apply(int, reductions.reduce(ctx, np.sum, _opened(ctx, given[0])[1]))
    if function in _REDUCTIONS and len(given) == 1:
        return _reduce(ctx, _REDUCTIONS[function], *_opened(ctx, given[0]))
    is_ufunc = type(function) is np.ufunc and not function.signature
    if function is abs or (is_ufunc and (function.nin, function.nout) == (len(given), 1)):
        return _elementwise(ctx, function, given, is_in_place=False)
    raise Unsupported("a call")


def _opened(ctx: Specialiser, selection: AbstractValue) -> list[AbstractValue]:
    if not isinstance(selection.shape, Selection):
        raise Unsupported("a selection beside another array")
    return [ctx.consult(x, repeatedly=False) for x in abstract.parts(selection)]


def _require_same(ctx: Specialiser, mask: AbstractValue, other: AbstractValue) -> None:
    """Two masks are the same if the code for an element of one serves for the other's too."""
    indices, found = [Value(Type.I64) for _ in extents(mask)], set[AbstractValue]()
    if len(extents(other)) == len(indices):
        ctx.try_out(lambda: found.update(arrays.element(ctx, x, indices) for x in (mask, other)))
    if len(found) != 1:
        raise Unsupported("selections by different masks")
    if extents(mask) != extents(other):
        raise Unsupported("selections by masks that may differ in shape")


def _elementwise(
    ctx: Specialiser, function: Any, operands: Sequence[AbstractValue], is_in_place: bool
) -> AbstractValue:
    opened = {k: _opened(ctx, x) for k, x in enumerate(operands) if not arrays.is_scalar(x)}
    (own, mask), *others = opened.values()
    for _, other in others:
        _require_same(ctx, mask, other)
    values = [opened[k][0] if k in opened else x for k, x in enumerate(operands)]
    is_product = function in (np.multiply, OPERATORS["mul"])
    is_squared = is_in_place and function is OPERATORS["pow"]
    if (is_product or is_squared) and complex_products.are_complex(ctx, *values[: 1 + is_product]):
        raise Unsupported("a product that NumPy rounds by the number of its elements")
    with ctx.off_host():  # so that NumPy is not called on all elements
        result = ctx.apply(function, *values)
    if not arrays.is_array(result) or (is_in_place and kind_of(ctx, result) != kind_of(ctx, own)):
        raise Unsupported("a result of another class")
    ctx.try_out(lambda: arrays.element(ctx, result, [Value(Type.I64) for _ in extents(result)]))
    shapes = (x.shape for x in operands if isinstance(x.shape, Selection))
    origins = frozenset(origin for shape in shapes for origin in shape.origins)
    return abstract.compound(Selection, [result, mask], origins)


def _assign(
    ctx: Specialiser, item: AbstractValue, target: AbstractValue, subscript: AbstractValue
) -> None:
    values, mask = _opened(ctx, item)
    if not (arrays.is_array(target) and len(extents(target)) == len(extents(subscript))):
        raise Unsupported("an assignment of a selection")
    _require_same(ctx, mask, as_array(ctx, subscript))
    indexing.assign_where(ctx, target, subscript, values)


def _reduce(
    ctx: Specialiser, name: str, values: AbstractValue, mask: AbstractValue
) -> AbstractValue:
    """Reduce all elements, with a neutral one in the place of each that is not picked.

    NumPy has a small array. It also has one whose result is neutral, since none may be picked.
    """
    kind, step = kind_of(ctx, values), np.sum if name == "mean" else getattr(np, name)
    is_float = kind in (np.float32, np.float64)
    is_exact = NUMBERS[kind].is_integer and name != "mean"
    if not (is_exact or (is_float and not (ctx.context.exact and step is np.sum))):
        raise Unsupported("a reduction of a selection")
    neutral = literal(kind(0 if step is np.sum else identity(name, NUMBERS[kind])))

    def in_numpy() -> AbstractValue:
        return libraries.call(ctx, getattr(np, name), [_picked(ctx, values, mask)], {})

    def how(parts: Sequence[AbstractValue], at: Sequence[Value]) -> AbstractValue:
        value, is_picked = (arrays.element(ctx, x, at) for x in parts)
        return abstract.choose(ctx.builder, [(is_picked.leaves[0], value), (TRUE, neutral)])

    def in_place() -> AbstractValue:
        filled = arrays.unmade(ctx, kind, extents(values), [values, mask], how)
        result = reductions.reduce(ctx, step, filled)

        def finished() -> AbstractValue:
            if name != "mean":
                return result
            count = reductions.reduce(ctx, np.sum, mask)
            return ctx.objects.cast(ctx.operate("div", result, count), kind)

        return either(ctx, ctx.truth(ctx.operate("eq", result, neutral)), in_numpy, finished)

    is_small = ctx.builder.apply("lt", size(ctx, mask), integer(reductions.LEAST_SPLIT))
    return either(ctx, is_small, in_numpy, in_place)
