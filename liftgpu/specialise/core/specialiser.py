"""One walk of specialisation, as the lowerings of Python's idioms see it."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NoReturn

from liftgpu.errors import Unsupported
from liftgpu.ir.budget import spend
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Block, Const, Function, Value
from liftgpu.ir.kernel import Array
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractType, AbstractValue, AllocSite, Number, Static
from liftgpu.specialise.core.assumptions import Assumptions
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.objects import Objects
from liftgpu.specialise.core.paths import EscapeHoister, Paths
from liftgpu.specialise.core.registry import LOWERINGS
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME, read_constant, read_trapped

NONE = abstract.literal(None)


@dataclass(frozen=True)
class Context:
    lift: Callable[[CodeType], Function]
    exact: bool
    in_order: bool


class Specialiser(ABC):
    def __init__(self, inputs: Inputs, assumptions: Assumptions, context: Context) -> None:
        self.inputs = inputs
        self.assumptions = assumptions
        self.context = context
        self.builder = Builder(trapped=trapped_errors(inputs))
        self.paths = Paths(self.builder, self.hoister)
        self.objects = Objects(self.builder, context.exact)
        self.origin: Hashable = None  # the present operation, with the calls that lead to it
        self.name = ""  # of its result
        self.depth = 0  # of loops
        # Of each unrolled loop around: the present iteration, and how many it has.
        self.unrolled: tuple[tuple[int, int], ...] = ()
        self.unrollable: tuple[Hashable, ...] = ()  # the origins of those that could be unrolled
        self.is_program = False  # it makes a host program, and not a kernel
        self.on_host = False  # and is now outside of all that may become a kernel
        self.provisional = False
        self.round: Value | None = None  # the number of the outermost iteration, if it is needed
        self.loop_start = 0  # the time at which the innermost loop of the source was entered
        self.born: dict[Hashable, int] = {}  # when each local array was made
        self.string_sites: dict[Array, Hashable] = {}  # the origins of those that hold a string
        self.storage: dict[Hashable, abstract.Storage] = {}  # by birth or local array; else C order
        self.changed: dict[Hashable, int] = {}  # when each memory was last written
        self.consulted: list[AbstractType] = []  # a loop asks again at its end, as it may go round
        self.resliced: set[AbstractValue] = (
            set()
        )  # views that equal an array of a stack, but are not it
        self.berths: set[Array] = set()  # as `Moves` has them
        self.appended: set[Array] = set()  # to lists that a host program is given
        self.adopted: set[Array] = set()  # the arrays that NumPy's own functions make
        # For each copy that stands for a view: NumPy's function that makes the view, and of what.
        self.originals: dict[Array, tuple[Any, Sequence[AbstractValue]]] = {}
        # For each given array, the copies that stand for views of it, which a store would outdate.
        self.pinned: dict[Array, set[Any]] = {}
        # Stand-ins for lazy arrays that the next walk makes, so that this one judges as it will.
        self.to_be_made: dict[AllocSite, Array] = {}
        self.named: set[AbstractType] = set()  # the types of all that is assigned to a variable
        # Each is called when the walk has ended, with the arrays that the kernel writes.
        self.final_checks: dict[Hashable, Callable[[frozenset[Array]], None]] = {}
        self.wide: set[Value] = set()  # the lengths of slices that are taken not to be broadcast
        self.lazy_views: set[Hashable] = set()  # the lazy arrays that stand for views
        self.temporaries: set[Hashable] = set()  # the operands that only this operation refers to
        self.instances: dict[
            AbstractValue, AllocSite
        ] = {}  # those that are values, as they were made
        # By column, for the slots that its objects may not have yet: their packs, and for each
        # whether stores go to a pack.
        self.creating: dict[int, list[Any]] = {}
        self.new_slots: dict[int, dict[Hashable, set[bool]]] = {}
        self._clock = itertools.count(1)

    # What the lowerings need of each other

    @abstractmethod
    def hoister(self, is_loop: bool) -> EscapeHoister: ...

    @abstractmethod
    def call(
        self, callee: AbstractValue, /, *arguments: AbstractValue, **keywords: AbstractValue
    ) -> AbstractValue: ...

    @abstractmethod
    def operate(self, name: str, *operands: AbstractValue) -> AbstractValue:
        """An operation of lifted code, such as "add" or "getitem", that has no attribute."""

    @abstractmethod
    def resume(self, generator: AbstractValue, consume: Callable[[AbstractValue], None]) -> None:
        """Inline a generator's body, with `consume` in the place of each `yield`."""

    @abstractmethod
    def begin_round(self) -> None:
        """Call this at the start of the outermost loop's body."""

    @abstractmethod
    def live(self) -> Iterator[AbstractValue]:
        """Yield what the calls under way may have in their variables and on their stacks."""

    def apply(
        self, function: Any, /, *arguments: AbstractValue, **keywords: AbstractValue
    ) -> AbstractValue:
        """Call a recipe, or a function of a library."""
        callee = AbstractValue(Static(function))
        if (
            type(function) is FunctionType
            and id(function) not in LOWERINGS
            and not is_known(function)
        ):
            callee = self.inputs.get(read_constant, FRAME, function, function.__name__)
        return self.call(callee, *arguments, **keywords)

    def truth(self, value: AbstractValue) -> Value:
        return self.operate("truth", value).leaves[0]

    def split(
        self,
        operands: Sequence[AbstractValue],
        action: Callable[[list[AbstractValue]], Sequence[AbstractValue]],
    ) -> Sequence[AbstractValue]:
        """Branch until no operand is a choice, other than among numbers."""

        def with_operand(k: int, case: AbstractValue) -> Sequence[AbstractValue]:
            try:
                return self.split([case if x is operands[k] else x for x in operands], action)
            except Unsupported:
                # As a rule, a test has ruled it out. Among strings, NaN marks a missing one.
                kinds = (x.python_class() for x in abstract.options(operands[k].shape))
                if case.shape.is_missing() or (case.shape == Number(float) and str in kinds):
                    raise Raises from None
                raise

        spend(20)
        for k, operand in enumerate(operands):
            cases = abstract.cases(operand)
            numbers = [case for case in cases if isinstance(case[1].shape, Number)]
            if len(cases) > 1 and len(numbers) < len(cases):
                cases = [case for case in cases if case not in numbers]
                cases += [(numbers[0][0], abstract.gather(numbers))] if numbers else []
                return self.paths.switch(cases, partial(with_operand, k))
        return action(list(operands))

    def bound(self, value: AbstractValue) -> AbstractValue:
        """A fault where it is missing."""
        present = abstract.bound(value)
        for flag, case in abstract.cases(value):
            if case.shape == abstract.NOTHING:
                self.builder.check(self.builder.apply("not", flag))
        return present

    @contextlib.contextmanager
    def off_host(self) -> Iterator[None]:
        """Lower meanwhile as within a kernel."""
        outer, self.on_host = self.on_host, False
        try:
            yield
        finally:
            self.on_host = outer

    def try_out(self, fill: Callable[[], object]) -> Block:
        """Return the code that a kernel would have, without emitting it. Raises as that would."""
        with self.off_host():
            return self.paths.block(fill)

    # Objects that the code is given. A kernel changes those through packs and append buffers.

    def assign_slot(self, holder: AbstractValue, slot: Hashable, item: AbstractValue) -> bool:
        """Assign to it directly if that is possible, and return whether it was."""
        return False

    def append_to(self, target: AbstractValue, item: AbstractValue) -> bool:
        return False

    # Objects that an iteration makes

    def now(self) -> int:
        return next(self._clock)

    def alloc_site(self) -> AllocSite:
        self.renew(alloc_site := AllocSite(self.origin, self.now(), self.builder.position))
        return alloc_site

    def renew(self, thing: Hashable) -> None:
        """Mark it as *fresh* until it is used up or handed out, after which it must not change."""
        self.paths.marks[thing] = True

    def is_fresh(self, thing: Hashable) -> bool:
        return self.paths.marks.get(thing, False)

    def mark_escaped(self, thing: Hashable) -> bool:
        """Mark it as no longer fresh, and return whether it was."""
        was, self.paths.marks[thing] = self.is_fresh(thing), False
        return was

    def change(self, memory: Hashable) -> None:
        """Note a store that the source makes to an array, a local list, or `Packed` objects."""
        if isinstance(memory, AllocSite) or (isinstance(memory, Array) and memory.local):
            if not self.is_fresh(memory):
                raise Unsupported("a change to a list or an array that is also kept elsewhere")
        elif self.context.in_order:  # where arguments may overlap
            self.changed[Array] = self.now()
        self.changed[memory] = self.now()

    def make_lasting(self, shape: AbstractType) -> None:
        """Start again with its strings in memory that lasts for the iteration, unless they are."""
        arrays = (x.array for x in abstract.within(shape) if isinstance(x, abstract.View))
        origins = (self.string_sites[x] for x in arrays if x in self.string_sites)
        self.assumptions.need(*(("eager", origin) for origin in origins))

    def pass_pins(self, source: Hashable, copy: Hashable) -> None:
        """Let a copy stand for whatever views its source stands for."""
        for copies in self.pinned.values():
            if source in copies:
                copies.add(copy)

    def memories(self, shape: AbstractType) -> Iterator[Hashable]:
        """Yield all memory that may be read through an object."""
        for part in abstract.within(shape):
            if isinstance(part, abstract.View | abstract.Bytes):
                yield part.array
                if self.context.in_order and not part.array.local:
                    yield Array
            elif isinstance(part, abstract.List):
                yield part.alloc_site
            elif isinstance(part, abstract.Packed):
                yield from (abstract.Packed, *self.inputs.stacks)

    def consult(self, value: AbstractValue, repeatedly: bool = True) -> AbstractValue:
        """Call this before reading what has not been computed yet.

        It is made at once, on the next walk, if its sources have changed, or if that spares
        computing it `repeatedly` in a loop.
        """
        for part in abstract.within(value.shape):
            if isinstance(part, abstract.Lazy | abstract.Window):
                times = (self.changed.get(x, 0) for x in self.memories(part))
                if max([*times, self.loop_start * repeatedly]) > part.alloc_site.time:
                    self.materialise(part.alloc_site)
                self.consulted.append(part)
                if part is value.shape:  # whose own parts were consulted when it was made
                    break
        return value

    def materialise(self, alloc_site: AllocSite) -> None:
        """Have it made at once on the next walk. A walk for each would take quadratic time."""
        if (flag := ("eager", alloc_site.origin)) in self.assumptions:
            self.realise(alloc_site)
        self.assumptions.want(flag)

    def restart_unrolled(self) -> None:
        """Start again with the innermost loop unrolled that can be. Return if there is none."""
        self.assumptions.need(*(("unrolled", origin) for origin in self.unrollable[-1:]))

    def spare(self, value: AbstractValue) -> None:  # noqa: B027 (a kernel has little memory)
        """Give a lazy array memory if it is costly, since fusing it here would make it more so."""

    def realise(self, alloc_site: AllocSite) -> NoReturn:
        self.assumptions.need(("eager", alloc_site.origin))
        raise Unsupported("a part of a sequence that changes before it is read")

    @property
    def is_eager(self) -> bool:
        return ("eager", self.origin) in self.assumptions


def trapped_errors(inputs: Inputs) -> list[str]:
    """Find which of NumPy's errors are trapped, and make that part of the signature."""
    names: str = static(inputs.get(read_trapped, FRAME, None, ""))
    return names.split()


def static(value: AbstractValue) -> Any:
    """Its value, if it is a constant."""
    if isinstance(value.shape, Static):
        return value.shape.value
    if isinstance(value.shape, Number) and isinstance(value.leaves[0], Const):
        return value.leaves[0].value
    raise Unsupported(f"{value.shape.describe()} where a constant is needed")
