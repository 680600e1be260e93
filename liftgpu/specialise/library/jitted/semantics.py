"""The operations of a helper under Numba. Those that are not named here are declined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Op
from liftgpu.ir.operators import IN_PLACE, OPERATORS
from liftgpu.ir.types import NUMBERS
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Given, Method, Module, Static
from liftgpu.specialise.core.specialiser import NONE, Specialiser
from liftgpu.specialise.library.jitted import functions, numbers
from liftgpu.specialise.library.ndarrays import arrays

# These mean the same as in Python, and pass their operands on unseen.
_AS_IN_PYTHON = {"jump", "scope", "loop", "fault", "bound", "contents", "opaque", "unsupported"}
# These mean the same too, but may use a number.
_USES = {"return", "if", "truth", "not", "for", "tuple", "unpack", "slice"}
_ATTRIBUTES = {"shape", "size", "ndim", "dtype", "sum", "copy"}
_MODULES = {"math", "numpy", "numba"}
_OF_ARRAYS = {"add", "sub", "mul", "div", "neg"}

Operands = Sequence[AbstractValue]


@dataclass(frozen=True)
class NumbaSemantics:
    """`promotes_ints` says that Numba may have a float where Python has an int.

    The kernel then keeps the int, and faults wherever the two could differ.
    """

    frozen: frozenset[str]  # the globals that are known to be as Numba has them
    promotes_ints: bool
    call: Callable[..., AbstractValue]  # inlines a call from this helper to another such

    def __call__(
        self, ctx: Specialiser, op: Op, operands: Operands, python: Callable[[Operands], Operands]
    ) -> Operands:
        name = op.kind.removeprefix("py.")
        if name in _AS_IN_PYTHON:
            return python(operands)
        if self.promotes_ints:
            for number in (x for x in operands if abstract.is_number(x.shape)):
                ctx.objects.numeric(numbers.exactly_held, "", number)
        if name in _USES or (name == "is" and NONE in operands):
            return python(operands)
        if name == "global":
            if op.attribute not in self.frozen:
                raise Unsupported(f"the global `{op.attribute}`, of which Numba has its own copy")
            return python(operands)
        settled = [abstract.bound(x) for x in operands]
        return ctx.split(settled, partial(self._settled, ctx, name, op, python))

    def _settled(
        self,
        ctx: Specialiser,
        name: str,
        op: Op,
        python: Callable[[Operands], Operands],
        operands: Operands,
    ) -> Operands:
        if name in OPERATORS:
            return [self._operate(ctx, name, operands, op.attribute == IN_PLACE)]
        if name == "call":
            return [self._call(ctx, operands[0], operands[1:], op.attribute)]
        if name == "attribute" and _has_attribute(ctx, operands[0], op.attribute):
            return python(operands)
        if name == "getitem" and _is_basic(operands[1]):
            return python(operands)
        if name == "setitem" and _is_basic(operands[2]) and abstract.is_number(operands[0].shape):
            kind = arrays.kind_of(ctx, operands[1]) if arrays.is_array(operands[1]) else None
            if kind in NUMBERS:
                return python([functions.converted(ctx, operands[0], kind), *operands[1:]])
        what = {"attribute": f"the attribute `{op.attribute}`", "list": "a list"}
        raise Unsupported(f"{what.get(name, 'such an operation')} under Numba")

    def _operate(
        self, ctx: Specialiser, name: str, operands: Operands, in_place: bool
    ) -> AbstractValue:
        if any(map(arrays.is_array, operands)):
            is_square = name == "pow" and operands[1] == abstract.literal(2)
            is_update = in_place and arrays.is_array(operands[0])
            is_known = (name in _OF_ARRAYS or is_square) and not is_update
            if not (is_known and functions.are_doubles(ctx, operands)):
                raise Unsupported("such an operation on whole arrays under Numba")
            return ctx.operate(name, *operands)
        if name == "pow" and (result := functions.power(ctx, *operands)):
            return result
        lower = partial(numbers.operator, name, self.promotes_ints)
        return ctx.objects.numeric(lower, "arithmetic on", *operands)

    def _call(
        self, ctx: Specialiser, callee: AbstractValue, given: Operands, names: Sequence[str]
    ) -> AbstractValue:
        count = len(given) - len(names)
        if isinstance(callee.shape, Given):
            keywords = dict(zip(names, given[count:], strict=True))
            return self.call(ctx, callee, given[:count], keywords, self)
        if isinstance(callee.shape, Method):
            callee, receiver = abstract.parts(callee)
            given = [receiver, *given]
        is_dtype = tuple(names) == ("dtype",) and len(given) == 2  # as in `np.zeros`
        if not isinstance(callee.shape, Static) or (names and not is_dtype):
            raise Unsupported(f"such a call to {callee.shape.describe()} under Numba")
        return functions.call(ctx, callee.shape.value, given)


def _has_attribute(ctx: Specialiser, value: AbstractValue, name: str) -> bool:
    if isinstance(value.shape, Module):  # whose attributes Numba freezes too
        return ctx.inputs.arguments.values[value.shape.source].__name__ in _MODULES
    if abstract.is_number(value.shape):
        return name in ("real", "imag") and value.shape.python_class() in (complex, np.complex128)
    return arrays.is_array(value) and name in _ATTRIBUTES


def _is_basic(subscript: AbstractValue) -> bool:
    """Whether it has only numbers and slices."""
    parts = abstract.parts(subscript) if abstract.is_tuple(subscript.shape) else [subscript]
    return all(abstract.is_number(x.shape) or isinstance(x.shape, abstract.Slice) for x in parts)
