"""A loop specialised to machine types, with the arrays and variables that it affects.

Besides control flow and primitives, a kernel has these operations:

    load[array](indices)                 indices are within the array's shape
    store[array](indices, value)
    allocate[array](lengths)             starts the life of a local array
    check(condition)                     a fault unless the condition holds
    deferred_check(condition)            the same, but the rest of the iteration may run first
    check[trap](condition, result)       a check against an error of NumPy's that has to raise. The
                                         result, if given, is that of the operation that signals
    poll[kind]                           stops if an earlier iteration faulted, or after too long
    accumulate[reduction](term)          combines the term into a `Reduction`
    record[last](rank, early, option, bits, imag)
                                         offers a `LastPrivate` a value, unless `option` is negative
    scan[operator](term, start)          `start` combined with the terms of all earlier iterations.
                                         A second result has this iteration's term too
    strip                                how many iterations of the outermost loop this one stands
                                         for. A run then has only its first

These three stand in for accesses at which iterations may meet:

    update[update](indices, term)        combines the term into an element, in any order
    keep[array](indices, value)          a store that only the last iteration of a run need make
    claim[array](place, writes)          gives the run up if another iteration's claim conflicts.
                                         A third operand numbers the claimant, if that is an item

Where a work-group runs one iteration, all its threads reach these together:

    barrier                              waits for all of them
    across[operator](term, start)        `start` combined with the terms of the lower threads, with
                                         this thread's too, and with those of all
    latest(value, is_set, start)         the value of the highest thread that has one, or `start`

These call native functions, and so keep a kernel on `cpu`. The names are TVM's:

    call_pure_extern[extern](operands)   a function of its arguments alone
    call_extern[extern](operands)        one that may read and write arrays, and do nothing else
    address_of[array](indices)           a pointer to an element, for the next `call_extern`.
                                         It stands for a read and a write of all of the array

Only a host program's driver has `event[number](machine)`, which `passes.driving` describes.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType
from typing import NamedTuple

from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Value, integer
from liftgpu.ir.externs import Extern
from liftgpu.ir.types import KINDS, NUMBERS, Type

TRAP = "trap"


@dataclass(frozen=True)
class SizeLimit:
    """The attribute of a check that operands are small, as a library is quicker on large ones."""

    function: str  # of that library
    most: int


# The option of a `LastPrivate` that stands for the object which the variable held before the loop.
UNCHANGED = len(KINDS)
# For an object that only CPython can make. The bits are the number of the iteration that does.
DEFERRED = UNCHANGED + 1
# With the number of an input added, for the object at the place in that input which the bits give.
REFERENCE = DEFERRED + 1

# The length of an axis of a local array that grows, until `passes.sizing` has found a bound.
OPEN = Const(1 << 40, Type.I64)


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
    local: bool = False  # it is made within an iteration, and is no argument
    boxed: bool = False  # in CPython its elements are objects in lists or attributes
    unset: bool = False  # `np.empty` makes it, and it is filled at once only so that C may read it
    owner: str = ""  # the user's name for it, or for the objects of which it holds a part
    made: bool = False  # it is an argument that a host program has made


@dataclass(frozen=True)
class Temporary:
    """A dense array that one stage of a run fills for later ones.

    It has `width` elements for each iteration of the run, or else a zeroed one for each element of
    the array that it `shadows`.
    """

    array: Array
    shadows: Array | None = None
    width: int = 1
    # If an iteration may need less: constants and parameters, whose product is what it takes up.
    packed: tuple[Value, ...] = ()

    @property
    def stride(self) -> tuple[Value, ...]:
        """The factors of the distance from one iteration's first element to the next one's."""
        return self.packed or (integer(self.width),)


@dataclass(frozen=True)
class Update:
    array: Array
    operator: str  # an associative primitive
    element: int | None = None  # updates with one number go to one element throughout a run


@dataclass(frozen=True)
class Reduction:
    """The terms of class `kind` that the loop combines into a variable, in any order."""

    variable: str
    operator: str  # "add", "mul", "and", "or" or "xor"
    kind: type
    imaginary: bool = False  # a complex sum is two of these

    @cached_property
    def is_float(self) -> bool:
        return NUMBERS[self.kind].part.is_float

    @cached_property
    def stands_alone(self) -> bool:
        """Whether its one value makes the variable's."""
        return not (self.is_float and self.operator == "mul")

    @property
    def can_overflow(self) -> bool:
        """Whether a partial result may not fit, so that the loop has to run in order."""
        return self.operator == "mul" and (self.kind is int or NUMBERS[self.kind].is_float)


@dataclass(frozen=True)
class LastPrivate:
    """The value that a variable ends with: of those offered, the one of highest rank.

    Among equals it is the latest that is not `early`, or else the first. A plain assignment is
    not early and has rank zero. A value is an index into `types.KINDS`, the bits of an integer
    or of a double, and an imaginary part.
    """

    variable: str
    item: tuple[int, int] | None = None  # for a tuple: a position, and the length
    scale: Hashable = None  # ranks can be compared only if this is equal
    kinds: tuple[type, ...] = field(default=(), compare=False)  # of the numbers that are offered

    @cached_property
    def stands_alone(self) -> bool:
        return not self.item


Output = Reduction | LastPrivate


class Effect(enum.Flag):
    NONE = 0
    READS = enum.auto()  # an element of its array
    WRITES = enum.auto()  # likewise
    OUTPUTS = enum.auto()  # it contributes to a variable that outlives the loop
    FAULTS = enum.auto()  # it may leave the iteration to CPython
    ALLOCATES = enum.auto()
    COOPERATES = enum.auto()  # its meaning depends on what other iterations or threads do


class Operation(NamedTuple):
    effects: Effect
    attribute: type | tuple[type, ...]  # the class of its attribute


# All that a kernel may have besides `PRIMITIVES`, which have no effect. The verifier enforces it.
OPERATIONS = {
    "scope": Operation(Effect.NONE, Label),
    "for": Operation(Effect.NONE, Label),
    "loop": Operation(Effect.NONE, Label),
    "jump": Operation(Effect.NONE, Label),
    "if": Operation(Effect.NONE, NoneType),
    "return": Operation(Effect.NONE, NoneType),
    "fault": Operation(Effect.FAULTS, NoneType),
    "check": Operation(Effect.FAULTS, (NoneType, str, SizeLimit)),
    "deferred_check": Operation(Effect.FAULTS, (NoneType, str)),
    "poll": Operation(Effect.FAULTS, Poll),
    "load": Operation(Effect.READS, Array),
    "store": Operation(Effect.WRITES, Array),
    "keep": Operation(Effect.WRITES, Array),
    "update": Operation(Effect.READS | Effect.WRITES | Effect.COOPERATES, Update),
    "claim": Operation(Effect.FAULTS | Effect.COOPERATES, Array),
    "event": Operation(Effect.FAULTS | Effect.READS | Effect.WRITES, int),
    "call_pure_extern": Operation(Effect.NONE, Extern),
    "call_extern": Operation(Effect.READS | Effect.WRITES, Extern),
    "address_of": Operation(Effect.READS | Effect.WRITES, Array),
    "allocate": Operation(Effect.ALLOCATES, Array),
    "accumulate": Operation(Effect.OUTPUTS | Effect.COOPERATES, Reduction),
    "record": Operation(Effect.OUTPUTS | Effect.COOPERATES, LastPrivate),
    "scan": Operation(Effect.COOPERATES, str),
    "strip": Operation(Effect.NONE, NoneType),
    "barrier": Operation(Effect.COOPERATES, NoneType),
    "across": Operation(Effect.COOPERATES, str),
    "latest": Operation(Effect.COOPERATES, NoneType),
}


def kinds_with(effects: Effect) -> frozenset[str]:
    """Return the kinds of operation that have any of these effects."""
    return frozenset(kind for kind, row in OPERATIONS.items() if row.effects & effects)


FAULTS = kinds_with(Effect.FAULTS)
WRITES = kinds_with(Effect.WRITES)
OUTPUTS = kinds_with(Effect.OUTPUTS)
EXTERN_CALLS = ("call_pure_extern", "call_extern")


def truncates(op: Op) -> bool:
    """Whether it makes an integer of a float, which C leaves undefined if that is too large."""
    return op.kind == "convert" and op.operands[0].type.is_float and op.result.type.is_integer


def is_trap(op: Op) -> bool:
    """Whether it is a check that is there only because one of NumPy's errors is trapped."""
    return op.kind == "check" and op.attribute == TRAP


def array_of(op: Op) -> Array | None:
    if isinstance(op.attribute, Update):
        return op.attribute.array
    return op.attribute if isinstance(op.attribute, Array) else None


@dataclass(frozen=True)
class Kernel:
    """The body's parameters are the scalar arguments. It holds one loop, after its set-up."""

    name: str
    arrays: tuple[Array, ...]
    body: Block
    provisional: bool = False  # it assumes classes that the variables take only after a while
    endless: bool = False  # it is a `while` loop, which goes on when its range is used up
    refers: bool = False  # it may leave a `REFERENCE` in a variable
    defers: bool = False  # or a `DEFERRED` object
    may_run_out: bool = False  # of room, in a local array whose length the data decide
    trapped: frozenset[str] = frozenset()  # the errors of NumPy's for which it has checks
    temporaries: tuple[Temporary, ...] = ()  # those that it uses, which are not among its `arrays`

    @property
    def loop(self) -> Op:
        return next(op for op in self.body.walk() if op.kind in LOOPS)

    @property
    def setup(self) -> tuple[Op, ...]:
        return self.body.ops[: self.body.ops.index(self.loop)]

    def find(self, *kinds: str) -> list[Op]:
        return [op for op in self.body.walk() if op.kind in kinds]

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(dict.fromkeys(op.attribute for op in self.find(*OUTPUTS)))

    @property
    def written(self) -> frozenset[Array]:
        return frozenset(filter(None, map(array_of, self.find(*WRITES))))

    @property
    def multiplies_floats(self) -> bool:
        """Then each group must take consecutive iterations, so that an overflow can be seen."""
        reductions = (x for x in self.outputs if isinstance(x, Reduction) and x.operator == "mul")
        return any(NUMBERS[reduction.kind].is_float for reduction in reductions)

    @cached_property
    def is_strip_mined(self) -> bool:
        return any(op.kind == "strip" for op in self.loop.body.ops)

    @property
    def stamps(self) -> list[Array]:
        """The temporaries that say which iteration stores last to each element of an array."""
        return [temporary.array for temporary in self.temporaries if temporary.shadows]

    @property
    def externs(self) -> list[Extern]:
        return list(dict.fromkeys(op.attribute for op in self.find(*EXTERN_CALLS)))

    @property
    def polls(self) -> bool:
        return bool(self.find("poll"))

    @property
    def has_traps(self) -> bool:
        return any(map(is_trap, self.body.walk()))

    @property
    def can_fault(self) -> bool:
        return bool(self.find(*FAULTS))
