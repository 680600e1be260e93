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
        self._stored: dict[Hashable, tuple[type, ...]] = {}
        self._start()

    def _start(self) -> None:
        self.arguments = Arguments(self.frame)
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
            self.guards.append(guard := self.arguments.take(step))
            if name.startswith("."):
                name = self._called(source) or name
            self.names.append(name)
            self._paths.append((self._paths[parent], read, key))
            self._scalars.append(len(self.arguments.scalars) - before)
            owner = self.names[parent] if boxed else None
            self._inputs[step] = Input(source, guard, self._object(source, guard, name, owner))
        return self._inputs[step]

    def begin_walk(self) -> None:
        self._claims = {}

    def is_read(self, source: int, slot: Slot) -> bool:
        """Whether this walk has read the slot so far."""
        return any(x[:2] == (source, slot) and not x.writes for x in self._claims)

    def claim(self, source: int, slot: Slot, through: Hashable, writes: bool = False) -> None:
        named = isinstance(slot.name, str) and slot.name.isidentifier() and slot.by.name != "INDEX"
        name = f"{self.names[source]}.{slot.name}" if named else self.names[source]
        self._claims[SlotUse(source, slot, through, writes, name)] = None

    def stored(self, source: int, slot: Slot) -> tuple[type, ...]:
        """The classes that are known to be stored in a slot of a column."""
        return self._stored.get((self._paths[source], slot), ())

    def store(self, source: int, slot: Slot, kinds: tuple[type, ...]) -> NoReturn:
        """The slot has to be packed in another way, so all starts again."""
        self._stored[self._paths[source], slot] = kinds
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

    def _param(self, type: Type, name: str) -> Value:
        self.params.append(Value(type, name))
        return self.params[-1]

    def _object(self, source: int, guard: Any, name: str, owner: str | None) -> AbstractValue:
        """`owner` names the Python objects for which an array stands, if it does."""
        match guard:
            case abstract.Foreign(text) if guard != abstract.HUGE and text != f"`{name}`":
                return AbstractValue(replace(guard, description=f"`{name}`, {text}"))
            case abstract.Foreign() | abstract.DType():
                return AbstractValue(guard)
            case ConstantGuard(value):
                return AbstractValue(abstract.Static(value))
            case ModuleGuard():
                return AbstractValue(abstract.Module(source))
            case ArrayGuard():
                array = self._array(guard, name, owner)
                self.sources.setdefault(array, source)
                return AbstractValue(abstract.View.of(array))
            case BytesGuard(kind, ArrayGuard() as inner):
                array = self._array(inner, name, name)
                self.sources.setdefault(array, source)
                self.buffers.add(array)
                return AbstractValue(abstract.Bytes(array, kind))
            case RecordsGuard(kind, _, rank):
                outline = Array(name, Type.OBJECT, self._shape(name, rank), (), False, owner=name)
                view = abstract.View.of(outline)
                return AbstractValue(abstract.Records((view,), source, kind is np.recarray))
            case ColumnGuard(kinds, same_as):
                return AbstractValue(abstract.Packed(same_as, kinds[0]))
            case FunctionGuard(code):
                return AbstractValue(abstract.Helper(source, code))
            case PartsGuard(kind, length):
                parts = self._parts(source, length, name)
                if kind is MethodType or kind is functools.partial:
                    return abstract.compound(
                        abstract.Method if kind is MethodType else abstract.Partial, parts
                    )
                if kind is slice:
                    return abstract.compound(abstract.Slice, parts)
                if kind is Items:
                    return abstract.compound(abstract.Stream, parts, None, Items)
                return abstract.compound(abstract.Tuple, parts, kind)
            case RangeGuard(has_unit_step):
                start, stop, step = (self._param(Type.I64, x) for x in ("start", "stop", "step"))
                return AbstractValue(
                    abstract.Range(), (start, stop, integer(1) if has_unit_step else step)
                )
            case TupleGuard(length):
                return abstract.pack(self._parts(source, length, name))
        assert isinstance(guard, NumberGuard)
        return abstract.number(guard.kind, self._param(NUMBERS[guard.kind], name))

    def _parts(self, source: int, length: int, name: str) -> list[AbstractValue]:
        return [self.get(read_item, source, k, name) for k in range(length)]

    def _shape(self, name: str, rank: int) -> tuple[Value, ...]:
        return tuple(self._param(Type.I64, f"{name}_len{k}") for k in range(rank))

    def _array(self, guard: ArrayGuard, name: str, owner: str | None) -> Array:
        if guard.same_as == len(self.arrays):
            shape, type = self._shape(name, len(guard.order)), NUMBERS[guard.kind]
            boxed, called = owner is not None, owner or name
            array = Array(name, type, shape, guard.order, guard.dense, boxed=boxed, owner=called)
            self.arrays.append(array)
            self.elements[array] = guard.kind
            if not guard.writable:
                self.read_only.add(array)
        return self.arrays[guard.same_as]


def _source(entry: tuple[Source, Input]) -> int:
    return entry[1].source
