"""The values that a loop takes from outside, as objects for specialisation.

It asks for locals, globals, cells, defaults, attributes and items as it meets them. Each becomes a
step of the `Signature`, and perhaps a parameter or an array of the kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from liftgpu.ir.core import Value, integer
from liftgpu.ir.items import Items
from liftgpu.ir.kernel import Array
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.packing.append_buffers import AppendBuffer
from liftgpu.packing.columns import Column, Slot
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.assumptions import Restart
from liftgpu.specialise.core.guards import (
    ArrayGuard,
    BytesGuard,
    ClassGuard,
    ColumnGuard,
    ConstantGuard,
    FunctionGuard,
    ModuleGuard,
    NumberGuard,
    PartsGuard,
    RangeGuard,
    RecordsGuard,
    TupleGuard,
)
from liftgpu.specialise.core.signature import (
    Arguments,
    Frame,
    Signature,
    SlotUse,
    Source,
    read_item,
)

Read = Callable[[Any, Any], Any]
_UNNAMED = "<iterable>"  # for what a loop runs over, if that is in no variable
_COMPOUNDS = {
    MethodType: abstract.Method,
    functools.partial: abstract.Partial,
    slice: abstract.Slice,
}


class Input(NamedTuple):
    source: int  # its number
    guard: Any
    object: AbstractValue


def _read_is_one(array: Any, axis: int) -> str:
    return "one" if array.shape[axis] == 1 else ""


class Inputs:
    """Collects the signature, parameters and arrays of a kernel."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame | None = frame
        # The classes that are stored in slots, by the steps that lead to them.
        self._stored: dict[Hashable, tuple[Any, ...]] = {}
        self._relaxed: dict[Hashable, ClassGuard] = {}  # likewise, as `relax` gives them
        self._start()

    def _start(self) -> None:
        self.arguments = Arguments(self.frame)
        # Whether a fault may be for CPython to change an input, as by giving a frame a column.
        self.may_change = False
        self.params: list[Value] = []
        self.arrays: list[Array] = []
        self.elements: dict[Array, type] = {}
        self.read_only: set[Array] = set()
        self.sources: dict[Array, int] = {}
        self.buffers: set[Array] = set()  # the arrays that stand for `bytes` and the like
        self.names = [""]  # of each input
        self.guards: list[Any] = [None]
        self.extents: dict[int, tuple[Value, ...]] = {}  # the shape of each column
        self.stacks: dict[Array, int] = {}  # the column of which each is a copy
        self.append_buffers: dict[tuple[int, Slot], AppendBuffer] = {}
        self._inputs: dict[Source, Input] = {}
        self._paths: list[Hashable] = [None]
        self._scalars: list[int] = []
        self._claims: dict[SlotUse, None] = {}

    def afresh(self) -> Inputs:
        """Forget all inputs so far."""
        self._start()
        return self

    @property
    def frame(self) -> Frame:
        assert self._frame
        return self._frame

    @property
    def signature(self) -> Signature:
        steps = tuple(
            (step, found.guard) for step, found in sorted(self._inputs.items(), key=_source)
        )
        return Signature(
            steps, self._scalars, list(self._claims), list(self.append_buffers.values())
        )

    def finish(self) -> Arguments:
        """Give the arguments up, since the garbage that compiling leaves may outlive the call."""
        arguments, self._frame = self.arguments, None
        del self.arguments
        return arguments

    def get(self, read: Read, parent: int, key: Hashable, name: str) -> AbstractValue:
        return self.take(read, parent, key, name).object

    def take(self, read: Read, parent: int, key: Hashable, name: str, boxed: bool = False) -> Input:
        """Add an input. If it is an array, `boxed` says that it stands for Python objects."""
        step = Source(read, parent, key)
        if step not in self._inputs:
            before, source = len(self.arguments.scalars), len(self.guards)
            path = self._paths[parent], read, key
            self.guards.append(guard := self.arguments.take(step, self._relaxed.get(path)))
            if name.startswith("."):
                name = self._called(source) or name
            self.names.append(name)
            self._paths.append(path)
            self._scalars.append(len(self.arguments.scalars) - before)
            owner = self.names[parent] if boxed else None
            self._inputs[step] = Input(
                source, guard, value_of(guard, Taken(self, source, name, owner))
            )
        return self._inputs[step]

    def step_to(self, source: int) -> Source:
        return next(step for step, found in self._inputs.items() if found.source == source)

    def begin_walk(self) -> None:
        self._claims = {}

    def is_read(self, source: int, slot: Slot) -> bool:
        """Whether this walk has read the slot so far."""
        return any(x[:2] == (source, slot) and not x.writes for x in self._claims)

    def claim(self, source: int, slot: Slot, through: Hashable, writes: bool = False) -> None:
        named = isinstance(slot.name, str) and slot.name.isidentifier() and slot.by.name != "INDEX"
        name = f"{self.names[source]}.{slot.name}" if named else self.names[source]
        self._claims[SlotUse(source, slot, through, writes, name)] = None

    def stored(self, source: int, slot: Slot) -> tuple[Any, ...]:
        """The classes that are known to be stored in a slot of a column, or a table's layout."""
        return self._stored.get((self._paths[source], slot), ())

    def store(self, source: int, slot: Slot, kinds: tuple[Any, ...]) -> NoReturn:
        """The slot has to be packed in another way, so all starts again."""
        self._stored[self._paths[source], slot] = kinds
        self._start()
        raise Restart(forget_shapes=True)

    def relax(self, source: int) -> NoReturn:
        """Start again with only the class of this input assumed, and no longer its value."""
        self._relaxed[self._paths[source]] = ClassGuard(type(self.arguments.values[source]))
        self._start()
        raise Restart(forget_shapes=True)

    def is_one(self, length: Value) -> bool | None:
        """If the length is of an argument's axis, say whether it is 1, which is then guarded."""
        for array, source in self.sources.items():
            if length in array.shape:
                return bool(
                    self.take(_read_is_one, source, array.shape.index(length), "").guard.value
                )
        return None

    def _called(self, source: int) -> str:
        """A variable's name for what a loop has from the operand stack, if it is in one."""
        value = self.arguments.values[source]
        if type(value) is Column and not value.shape:
            (value,) = value.objects or [None]
        if type(value) in (tuple, int, str, range):
            return ""
        variables = (*self.frame.locals.items(), *self.frame.globals.items())
        return next((x for x, held in variables if held is value and x[:1] != "."), _UNNAMED)

    def param(self, type: Type, name: str) -> Value:
        self.params.append(Value(type, name))
        return self.params[-1]

    def parts(self, source: int, length: int, name: str) -> list[AbstractValue]:
        return [self.get(read_item, source, k, name) for k in range(length)]

    def shape(self, name: str, rank: int) -> tuple[Value, ...]:
        return tuple(self.param(Type.I64, f"{name}_len{k}") for k in range(rank))

    def array(self, guard: ArrayGuard, name: str, owner: str | None) -> Array:
        if guard.same_as == len(self.arrays):
            shape, type = self.shape(name, len(guard.order)), NUMBERS[guard.kind]
            boxed, called = owner is not None, owner or name
            array = Array(name, type, shape, guard.order, guard.dense, boxed=boxed, owner=called)
            self.arrays.append(array)
            self.elements[array] = guard.kind
            if not guard.writable:
                self.read_only.add(array)
        return self.arrays[guard.same_as]


def _source(entry: tuple[Source, Input]) -> int:
    return entry[1].source


class Taken(NamedTuple):
    """An input that is being added."""

    inputs: Inputs
    source: int
    name: str
    owner: str | None  # names the Python objects for which an array stands, if it does


@functools.singledispatch
def value_of(guard: object, taken: Taken) -> AbstractValue:
    """Return the input's abstract value, after adding the parameters and arrays that it needs.

    Each class of guard registers how. An abstract type that has no leaves is its own guard.
    """
    assert isinstance(guard, abstract.AbstractType)
    return AbstractValue(guard)


@value_of.register
def _foreign(guard: abstract.Foreign, taken: Taken) -> AbstractValue:
    if guard == abstract.HUGE or guard.description == f"`{taken.name}`":
        return AbstractValue(guard)
    return AbstractValue(replace(guard, description=f"`{taken.name}`, {guard.description}"))


@value_of.register
def _number(guard: NumberGuard, taken: Taken) -> AbstractValue:
    return abstract.number(guard.kind, taken.inputs.param(NUMBERS[guard.kind], taken.name))


@value_of.register
def _constant(guard: ConstantGuard, taken: Taken) -> AbstractValue:
    source = taken.source if type(guard.value) is str else 0
    return AbstractValue(abstract.Static(guard.value, source))


@value_of.register
def _module(guard: ModuleGuard, taken: Taken) -> AbstractValue:
    return AbstractValue(abstract.Module(taken.source))


@value_of.register
def _given(guard: ClassGuard, taken: Taken) -> AbstractValue:
    return AbstractValue(abstract.Given(taken.source, guard.kind))


@value_of.register
def _helper(guard: FunctionGuard, taken: Taken) -> AbstractValue:
    return AbstractValue(abstract.Helper(taken.source, guard.code))


@value_of.register
def _view(guard: ArrayGuard, taken: Taken) -> AbstractValue:
    array = taken.inputs.array(guard, taken.name, taken.owner)
    taken.inputs.sources.setdefault(array, taken.source)
    return AbstractValue(abstract.View.of(array))


@value_of.register
def _bytes(guard: BytesGuard, taken: Taken) -> AbstractValue:
    view = value_of(guard.array, taken._replace(owner=taken.name)).shape
    assert isinstance(view, abstract.View)
    taken.inputs.buffers.add(view.array)
    return AbstractValue(abstract.Bytes(view.array, guard.kind))


@value_of.register
def _records(guard: RecordsGuard, taken: Taken) -> AbstractValue:
    shape = taken.inputs.shape(taken.name, guard.rank)
    view = abstract.View.of(Array(taken.name, Type.OBJECT, shape, (), False, owner=taken.name))
    return AbstractValue(abstract.Records((view,), taken.source, guard.kind is np.recarray))


@value_of.register
def _column(guard: ColumnGuard, taken: Taken) -> AbstractValue:
    return AbstractValue(abstract.Packed(guard.same_as, guard.kinds[0]))


@value_of.register
def _range(guard: RangeGuard, taken: Taken) -> AbstractValue:
    start, stop, step = (taken.inputs.param(Type.I64, x) for x in ("start", "stop", "step"))
    leaves = start, stop, integer(1) if guard.has_unit_step else step
    return AbstractValue(abstract.Range(), leaves)


@value_of.register
def _tuple(guard: TupleGuard, taken: Taken) -> AbstractValue:
    return abstract.pack(taken.inputs.parts(taken.source, guard.length, taken.name))


@value_of.register
def _compound(guard: PartsGuard, taken: Taken) -> AbstractValue:
    parts = taken.inputs.parts(taken.source, guard.length, taken.name)
    if guard.kind is Items:
        return abstract.compound(abstract.Stream, parts, None, Items)
    if guard.kind in _COMPOUNDS:
        return abstract.compound(_COMPOUNDS[guard.kind], parts)
    return abstract.compound(abstract.Tuple, parts, guard.kind)
