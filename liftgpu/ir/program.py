"""A host program: one step of a loop, or one run of statements, as the host runs it.

It has the values, primitives and control flow of a kernel, and `load`, `check` and `fault`. Its
loops over elements are *outlined*: each is a kernel of its own, which the host launches. Besides
those it has these operations, in which an *object* is a value of Python's:

    allocate[array](lengths)       gives the array memory, laid out as NumPy would
    resize[array](lengths)         gives it other memory, whose contents are yet to be stored
    release[array]                 nothing reads the array any more, so its memory can serve another
    launch[outline](scalars)       runs a kernel. The result says whether it has, or else was
                                   declined and its loop is to be run by the host.
    offload[loop](objects)         runs an inner loop as its own site compiles it. The objects are
                                   its variables, and last what a `for` loop iterates over. For
                                   each outcome, the results are whether it came, and its value.
    input[source]                  the object that is this input of the signature
    whole[array]                   the `ndarray` that has an array's elements
    make[function](operands)       the object that a pure function makes of scalars and objects
    choose(flags, objects)         the one of those objects whose flag is set
    library[call](objects)         the object that a function of NumPy's returns
    adopt[array](object)           such a result becomes the array. The results are its lengths.
    unbox[kind](object)            such a result as a scalar, which has to be of this class
    append(list, item)             appends to a list that the program was given
    return[targets](objects)       ends the step, and assigns each object to a `Target`
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from liftgpu.errors import Reason
from liftgpu.ir.core import Block, Position
from liftgpu.ir.kernel import Array, Kernel

# The variable through which a step of a `for` loop gets its item.
ITEM = ".item"
# The site of the outermost loop of every outlined kernel.
OUTLINED = -1


class Attribute(NamedTuple):
    """A slot of the object that is one of the inputs."""

    source: int
    slot: Hashable


Target = str | Attribute  # a variable goes by its name


Outcomes = tuple[tuple[str, type], ...]  # each class of number that a loop may leave in a variable


@dataclass(frozen=True, eq=False)
class Offload:
    site: int
    given: tuple[str, ...]  # the variables that are its operands
    unchanging: tuple[str, ...]  # the others that it reads, which no step assigns
    carried: tuple[str, ...]
    outcomes: Outcomes


@dataclass(frozen=True, eq=False)
class LibraryCall:
    function: Callable[..., Any]
    keywords: tuple[str, ...]  # of its last arguments
    # A result of the right classes, for a dry run. It gets the arguments, and reads none's data.
    stand_in: Callable[..., Any]
    # Another library may make the call: its last bits may differ, and its result is in C order.
    is_portable: bool


@dataclass(frozen=True, eq=False)
class Outline:
    """A kernel's parameters are its launch's operands, and then the lengths of its arrays."""

    kernel: Kernel
    arrays: tuple[Array, ...]  # the program's, for each of the kernel's
    is_optional: bool  # the host can run its loop instead, with a kernel for each statement
    is_single: bool  # it has one iteration, whatever the loops inside that
    number: int  # among the program's, in the order of the source
    positions: tuple[Position, ...]  # of the statements that were fused into it

    @property
    def read(self) -> list[Array]:
        return self._own({op.attribute for op in self.kernel.find("load")})

    @property
    def written(self) -> list[Array]:
        return self._own(self.kernel.written)

    def _own(self, arguments: Container[Array]) -> list[Array]:
        pairs = zip(self.arrays, self.kernel.arrays, strict=True)
        return [own for own, argument in pairs if argument in arguments]


@dataclass(frozen=True)
class Program:
    """The body's parameters are the scalars of its signature, and `arrays` are the given ones."""

    name: str
    arrays: tuple[Array, ...]
    body: Block
    orders: dict[Array, tuple[int, ...]]  # in which NumPy stores each array that it makes
    kinds: dict[Array, type]  # of their elements
    escaping: frozenset[Array]  # those that outlive the step
    growing: frozenset[int]  # the inputs that are lists to which it appends
    converts: bool  # it takes a call, as of `np.asarray`, to return an array that it was given
    obstacles: dict[int, Reason]  # by line: why CPython has to run a step that gets there
    trapped: frozenset[str]
