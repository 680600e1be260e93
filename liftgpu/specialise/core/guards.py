"""Guards: what a kernel assumes of each of its inputs.

A `SourceGuard` is defined once, as Python source. `Signature.bind` runs that source for one input
at a time, and `dispatch/guard_function.py` joins it into one function for a whole signature. The
other guards describe objects that have to be packed. They hold if describing the object again gives
an equal guard.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.types import Scalar, Type

MAX_TUPLE = 64
MAX_BOUND = 1 << 62  # of a range


class Constants(dict[str, Any]):
    """The globals of generated source."""

    def name(self, value: object) -> str:
        self[name := f"c{len(self)}"] = value
        return name


class SourceGuard(abc.ABC):
    @abc.abstractmethod
    def condition(self, x: str, constants: Constants) -> str:
        """Return an expression that is true if the variable `x` meets it."""

    def scalars(self, x: str) -> list[str]:
        """Return expressions for the kernel's parameters that such a value gives."""
        return []

    @functools.cached_property
    def extract(self) -> Callable[[Any], list[Scalar] | None]:
        """A function from a value to those scalars, or to None if it does not meet the guard."""
        condition = self.condition("x", constants := Constants())
        source = f"lambda x: [{', '.join(self.scalars('x'))}] if {condition} else None"
        function: Callable[[Any], list[Scalar] | None] = eval(_compiled(source), constants)
        return function


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<guard>", "eval")


@dataclass(frozen=True)
class NumberGuard(SourceGuard):
    kind: type

    def condition(self, x: str, constants: Constants) -> str:
        if self.kind is int:
            return f"type({x}) is int and {Type.I64.low} <= {x} <= {Type.I64.high}"
        return f"type({x}) is {constants.name(self.kind)}"

    def scalars(self, x: str) -> list[str]:
        return [f"{x}.item()" if issubclass(self.kind, np.generic) else x]


@dataclass(frozen=True)
class ConstantGuard(SourceGuard):
    """The value is a part of the kernel, as an `abstract.Static`."""

    value: Hashable

    def condition(self, x: str, constants: Constants) -> str:
        value, kind = constants.name(self.value), type(self.value)
        return f"({x} is {value} or type({x}) is {constants.name(kind)} and {x} == {value})"


@dataclass(frozen=True)
class FunctionGuard(SourceGuard):
    """A helper, whose globals, cells and defaults are inputs of their own."""

    code: CodeType

    def condition(self, x: str, constants: Constants) -> str:
        kind, code = constants.name(FunctionType), constants.name(self.code)
        return f"type({x}) is {kind} and ({x}.__code__ is {code} or {x}.__code__ == {code})"


@dataclass(frozen=True)
class ModuleGuard(SourceGuard):
    def condition(self, x: str, constants: Constants) -> str:
        return f"type({x}) is {constants.name(ModuleType)}"


@dataclass(frozen=True)
class ClassGuard(SourceGuard):
    """An object of a library, as an `abstract.Given`, of which only the class is assumed."""

    kind: type

    def condition(self, x: str, constants: Constants) -> str:
        return f"type({x}) is {constants.name(self.kind)}"


@dataclass(frozen=True)
class TupleGuard(SourceGuard):
    length: int

    def condition(self, x: str, constants: Constants) -> str:
        return f"type({x}) is tuple and len({x}) == {self.length}"


@dataclass(frozen=True)
class RangeGuard(SourceGuard):
    has_unit_step: bool

    def condition(self, x: str, constants: Constants) -> str:
        within = " and ".join(f"{-MAX_BOUND} < {end} < {MAX_BOUND}" for end in self.scalars(x))
        return f"type({x}) is range and ({x}.step == 1) is {self.has_unit_step} and {within}"

    def scalars(self, x: str) -> list[str]:
        return [f"{x}.start", f"{x}.stop", f"{x}.step"]


@dataclass(frozen=True)
class ArrayGuard:
    kind: type
    order: tuple[int, ...]  # of its axes, from the slowest in memory to the fastest
    dense: bool  # the fastest has a stride of one element
    writable: bool
    same_as: int  # the number of the first array that is this very view

    @staticmethod
    def of(array: NDArray[Any], same_as: int) -> ArrayGuard:
        order, flags, strides = tuple(range(array.ndim)), array.flags, array.strides
        if not flags.c_contiguous:
            pairs = zip(strides, array.shape, strict=True)
            reach = [abs(stride) if stride and n > 1 else np.inf for stride, n in pairs]
            order = tuple(sorted(order, key=lambda axis: -reach[axis]))
        dense = flags.c_contiguous or strides[order[-1]] == array.itemsize
        return ArrayGuard(array.dtype.type, order, dense, flags.writeable, same_as)

    def shortcut(self, x: str, constants: Constants) -> str:
        """Return an expression that is quick, and true of the usual arrays that meet it."""
        rank = len(self.order)
        if self != ArrayGuard.of(np.empty((1,) * rank, self.kind), self.same_as):
            return "False"
        dtype = constants.name(np.dtype(self.kind))
        return f"{x}.dtype is {dtype} and {x}.ndim == {rank} and {x}.flags.carray"


@dataclass(frozen=True)
class BytesGuard:
    """`bytes`, a `bytearray` or an `array.array`, with the guard of an array on its memory."""

    kind: type
    array: object


@dataclass(frozen=True)
class RecordsGuard:
    kind: type
    dtype: np.dtype[Any]
    rank: int


@dataclass(frozen=True)
class ColumnGuard:
    """One container or instance, or all that a step has reached in a column's objects."""

    kinds: tuple[type, ...]
    same_as: int  # the first input that is this very column


@dataclass(frozen=True)
class PartsGuard:
    """A named tuple, a slice, a method, a `partial` or `Items`, whose parts are then a tuple."""

    kind: type
    length: int
