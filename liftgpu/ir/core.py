"""Values, operations and blocks: a tree in SSA form with structured control flow.

One structure serves two levels. The front end makes `py.*` operations on Python objects, and
specialisation turns them into primitives on machine scalars. Control flow is the same in both:

    scope L { ... }              `jump L(values)` leaves it, and the values are its results
    loop L(inits) { ... }        `jump L(values)` starts the next iteration; it is left by a jump
    for L(start, stop, step, inits) { ... }
                                 as `loop`, with the index as first parameter; when the range is
                                 used up, the carried values are its results
    if (condition) { ... } { ... }
    fault                        gives up on this iteration of the outermost loop

Every block ends in a terminator, and a value is visible in the rest of its block only.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from liftgpu.ir.budget import spend
from liftgpu.ir.types import Type

TERMINATORS = frozenset({"jump", "if", "loop", "fault", "return", "py.opaque", "py.aside"})

# For each kind of loop: how many operands, and how many parameters, precede the carried ones.
LOOPS = {"loop": (0, 0), "py.for": (1, 1), "for": (3, 1)}


class Value:
    """The result of an operation, or a parameter. Its name is a hint for readers only."""

    __slots__ = ("name", "type")

    def __init__(self, type: Type = Type.OBJECT, name: str = "") -> None:
        self.type = type
        self.name = name


class Const(Value):
    """A literal. Equal literals are the same value; 1, 1.0 and True differ, as do 0.0 and -0.0."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any, type: Type = Type.OBJECT) -> None:
        super().__init__(type)
        self.value = value
        self._key = (type, _spelling(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _spelling(value: Any) -> str:
    """As `repr`, which refuses an int of thousands of digits and hides the sign of a NaN."""
    if type(value) is slice:
        return f"slice {_spelling((value.start, value.stop, value.step))}"
    if type(value) is complex:
        return f"complex {_spelling((value.real, value.imag))}"
    if type(value) is float and math.isnan(value) and math.copysign(1, value) < 0:
        return "-nan"
    if type(value) in (tuple, frozenset):
        return f"{type(value).__name__}({', '.join(map(_spelling, value))})"
    return hex(value) if type(value) is int else repr(value)


TRUE: Value = Const(True, Type.BOOL)
FALSE: Value = Const(False, Type.BOOL)


def integer(value: int) -> Value:
    return Const(value, Type.I64)


@dataclass(frozen=True, eq=False)
class Label:
    """The target of jumps. A loop of the decorated function carries its number as `site`."""

    site: int | None = None
    joined: bool = False  # in the source, this loop and the one around it are one
    role: str = ""  # "groups" or "items", if it is over one of those ranges of `liftgpu`
    usual_trips: int = 0  # if it is known to end after about so many iterations, whatever its bound


@dataclass(frozen=True)
class Position:
    """A source line. `helper` names the function if it is not the decorated one."""

    line: int = 0
    helper: str = ""
    in_bulk: bool = False  # CPython leaves this to a loop of NumPy's or its own
    routine: str = field(default="", compare=False)  # "numpy" if NumPy's, or "product" for a `dot`
    # Within a library's function: what any call of it takes CPython, as a number of ufunc calls.
    overhead: float = field(default=0.0, compare=False)
    # Of a loop in NumPy: a reduction may take its terms in any order, or a scatter its elements.
    in_any_order: bool = field(default=False, compare=False)
    # The item or attribute that the source accesses here, as it is written, and if it is stored.
    target: str = field(default="", compare=False)
    stores: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"line {self.line}" + (f", in {self.helper}" if self.helper else "")


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    operands: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    attribute: Any = None
    bodies: tuple[Block, ...] = ()
    position: Position = Position()

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        (body,) = self.bodies
        return body

    @property
    def inits(self) -> tuple[Value, ...]:
        """The values with which a loop's carried parameters start."""
        return self.operands[LOOPS[self.kind][0] :]

    @property
    def carried(self) -> tuple[Value, ...]:
        """The parameters of a loop's body that pass from one iteration to the next."""
        return self.body.params[LOOPS[self.kind][1] :]

    @property
    def merged(self) -> tuple[Value, ...]:
        """The values that jumps to the label of a scope or a loop set."""
        return self.carried if self.kind in LOOPS else self.results

    @property
    def has_exit(self) -> bool:
        """Whether a loop's body may jump out of the loop."""
        return bool(self.body.escapes() - {self.attribute})

    @property
    def is_straight(self) -> bool:
        """Whether it is a `for` loop each of whose iterations runs to the end of its body."""
        if self.kind != "for" or self.has_exit:
            return False
        return self.body.jumps_to(self.attribute) == [self.body.ops[-1]]


@dataclass(frozen=True, eq=False)
class Block:
    params: tuple[Value, ...]
    ops: tuple[Op, ...]

    def walk(self) -> Iterator[Op]:
        """Every operation in this block and below it, in source order."""
        pending = list(reversed(self.ops))
        spend(len(pending))
        while pending:
            op = pending.pop()
            yield op
            for body in reversed(op.bodies):
                spend(len(body.ops))
                pending.extend(reversed(body.ops))

    def jumps_to(self, label: Label) -> list[Op]:
        return [op for op in self.walk() if op.kind == "jump" and op.attribute is label]

    def definitions(self) -> dict[Value, Op]:
        """The operation that makes each result in this block and below it."""
        return {result: op for op in self.walk() for result in op.results}

    def uses(self) -> Counter[Value]:
        return Counter(operand for op in self.walk() for operand in op.operands)

    def escapes(self) -> set[Label]:
        """The labels outside this block to which it may jump."""
        ops = list(self.walk())
        targets = {op.attribute for op in ops if op.kind == "jump"}
        return targets - {op.attribute for op in ops if op.bodies}


@dataclass(frozen=True)
class Function:
    """Lifted Python code. The parameters of its body are named after the variables they read."""

    name: str
    body: Block
