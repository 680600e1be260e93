"""A loop specialised to machine types, with the arrays and variables that it affects.

Besides control flow and primitives, a kernel has these operations:

    load[array](indices)                 indices are within the array's shape
    store[array](indices, value)
    check(condition)                     a fault unless the condition holds
    poll[kind]                           stops if an earlier iteration faulted, or after too long
    accumulate[output](term)             adds to a `Sum`
    record[output](option, bits, imag)   sets a `Last`, unless the option is negative
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from liftgpu.ir.model import LOOPS, Block, Op, Value
from liftgpu.ir.types import Type

FAULTS = frozenset({"check", "poll", "fault"})


class Poll(enum.Enum):
    SELDOM = "seldom"  # in a loop whose iterations are short
    ALWAYS = "always"


@dataclass(frozen=True, eq=False)
class Array:
    name: str
    type: Type
    shape: tuple[Value, ...]
    order: tuple[int, ...]  # the axes from the longest stride to the shortest
    dense: bool  # along the last axis of `order`, neighbours are adjacent in memory


@dataclass(frozen=True)
class Sum:
    """The total of the terms of class `kind` that the loop adds to a variable."""

    variable: str
    kind: type
    imaginary: bool = False  # a complex sum is two of these


@dataclass(frozen=True)
class Last:
    """The value that a variable was given last.

    It is recorded as an index into `types.KINDS`, the bits of an integer or of a double, and
    an imaginary part.
    """

    variable: str


Output = Sum | Last


@dataclass(frozen=True)
class Kernel:
    """The body's parameters are the scalar arguments. It holds one loop, after its set-up."""

    name: str
    arrays: tuple[Array, ...]
    body: Block

    @property
    def loop(self) -> Op:
        return next(op for op in self.body.walk() if op.kind in LOOPS)

    @property
    def outputs(self) -> tuple[Output, ...]:
        ops = (op for op in self.body.walk() if op.kind in ("accumulate", "record"))
        return tuple(dict.fromkeys(op.attribute for op in ops))

    @property
    def written(self) -> frozenset[Array]:
        return frozenset(op.attribute for op in self.body.walk() if op.kind == "store")

    @property
    def polls(self) -> bool:
        return any(op.kind == "poll" for op in self.body.walk())

    @property
    def can_fault(self) -> bool:
        return any(op.kind in FAULTS for op in self.body.walk())
