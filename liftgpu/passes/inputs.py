"""The values that a loop takes from outside, and how the guard finds them again.

Specialisation asks for locals, globals, attributes of modules, closure cells and defaults as it
meets them. Each is noted as a step from an earlier one, with a token for all that was assumed of
it. On every later entry the steps are taken afresh and the tokens compared.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.kernel import Array
from liftgpu.ir.model import Value, integer
from liftgpu.ir.types import NUMBERS, UNBOUND, Scalar, Type
from liftgpu.passes import shapes
from liftgpu.passes.functions import is_known
from liftgpu.passes.shapes import Object
from liftgpu.passes.standin import StandIn

MAX_TUPLE = 64
MAX_BOUND = 1 << 62  # of a range
FRAME = 0


class Frame(NamedTuple):
    """The decorated function's variables at a loop's header."""

    locals: Mapping[str, Any]
    globals: dict[str, Any]
    builtins: dict[str, Any]
    # For an array that may be on a device: the NumPy array that stands for it, and its mirror.
    adapt: Callable[[Any], tuple[NDArray[Any], Any] | None] = lambda _: None


def read_local(frame: Frame, name: str) -> Any:
    return frame.locals.get(name, UNBOUND)


def read_global(owner: Frame | FunctionType, name: str) -> Any:
    if isinstance(owner, Frame):
        namespaces = owner.globals, owner.builtins
    else:
        namespaces = owner.__globals__, cast(Any, owner).__builtins__
    for namespace in namespaces:
        try:
            return namespace[name]
        except KeyError:
            pass
    return UNBOUND


def read_attribute(module: ModuleType, name: str) -> Any:
    return vars(module).get(name, UNBOUND)


def read_cell(function: FunctionType, position: int) -> Any:
    assert function.__closure__
    try:
        return function.__closure__[position].cell_contents
    except ValueError:
        return UNBOUND


def read_default(function: FunctionType, position: int) -> Any:
    code, defaults = function.__code__, function.__defaults__ or ()
    if position >= code.co_argcount:
        return (function.__kwdefaults__ or {}).get(code.co_varnames[position], UNBOUND)
    from_end = position - code.co_argcount
    return defaults[from_end] if from_end >= -len(defaults) else UNBOUND


def read_constant(_: Frame, value: Any) -> Any:
    return value


def read_item(items: tuple[Any, ...], position: int) -> Any:
    return items[position]


class Step(NamedTuple):
    read: Callable[[Any, Any], Any]
    parent: int
    key: Hashable


class ArrayToken(NamedTuple):
    kind: type
    order: tuple[int, ...]
    dense: bool
    writable: bool
    same_as: int  # the number of the first array that is this very view


def layout(array: NDArray[Any]) -> tuple[tuple[int, ...], bool]:
    """Its `order`, and whether it is `dense`."""
    order = tuple(range(array.ndim))
    if array.flags.c_contiguous:
        return order, True
    strides = array.strides
    reach = [abs(s) if s and n > 1 else np.inf for s, n in zip(strides, array.shape, strict=True)]
    order = tuple(sorted(order, key=lambda axis: -reach[axis]))
    return order, strides[order[-1]] == array.itemsize


class Arguments:
    """The values of a kernel's parameters and arrays, in the order in which they were met."""

    def __init__(self, frame: Frame) -> None:
        self.scalars: list[Scalar] = []
        self.arrays: list[NDArray[Any]] = []
        self.mirrors: list[Any] = []  # of each array, or None
        self.places: dict[Hashable, int] = {}  # of each local variable's first scalar
        self._values: list[Any] = [frame]
        self._views: dict[object, int] = {}

    def take(self, step: Step) -> tuple[Any, object]:
        """The value at the end of a step, and its token."""
        value = step.read(self._values[step.parent], step.key)
        if issubclass(type(value), StandIn):
            value = value._original
        self._values.append(value)
        if step.read is read_local:
            self.places[step.key] = len(self.scalars)
        return value, self._token(value)

    def _token(self, value: Any) -> object:
        kind = type(value)
        if kind is int and not Type.I64.low <= value <= Type.I64.high:
            return shapes.Static(value) if 0 < value <= Type.U64.high else shapes.HUGE
        if kind in NUMBERS:
            self.scalars.append(value.item() if isinstance(value, np.generic) else value)
            return kind
        if kind in (np.ndarray, np.memmap):
            return self._array(value, None)
        if kind is FunctionType and not is_known(value):
            return value.__code__
        if kind is ModuleType:
            return kind
        if kind is range and max(map(abs, (value.start, value.stop, value.step))) < MAX_BOUND:
            self.scalars += value.start, value.stop, value.step
            return kind, value.step == 1
        if kind is tuple and len(value) <= MAX_TUPLE:
            return kind, len(value)
        if value is None or value is UNBOUND or kind is str or is_known(value):
            return shapes.Static(value)
        if adapted := self._values[FRAME].adapt(value):
            return self._array(*adapted)
        if callable(value) and type(name := getattr(value, "__name__", None)) is str:
            return shapes.Foreign(f"`{name}`")
        return shapes.Foreign(f"an object of type `{kind.__name__}`")

    def _array(self, array: NDArray[Any], mirror: Any) -> object:
        dtype, flags, strides = array.dtype, array.flags, array.strides
        if dtype.type not in NUMBERS:
            return shapes.Foreign(f"an array of dtype `{dtype}`")
        order, dense = layout(array)
        view = (array.ctypes.data, array.shape, strides, dtype, flags.writeable)
        same_as = self._views.setdefault(view, len(self.arrays))
        if same_as == len(self.arrays):
            self.arrays.append(array)
            self.mirrors.append(mirror)
            self.scalars += array.shape
        return ArrayToken(dtype.type, order, dense, flags.writeable, same_as)


@dataclass(frozen=True, eq=False)
class Signature:
    steps: tuple[tuple[Step, object], ...]

    def bind(self, frame: Frame) -> Arguments | None:
        """The arguments, if all is as it was when the signature was made."""
        arguments = Arguments(frame)
        for step, token in self.steps:
            if arguments.take(step)[1] != token:
                return None
        return arguments


class Inputs:
    """Collects the signature, parameters and arrays of a kernel."""

    def __init__(self, frame: Frame) -> None:
        self.arguments = Arguments(frame)
        self.params: list[Value] = []
        self.arrays: list[Array] = []
        self.elements: dict[Array, type] = {}
        self.read_only: set[Array] = set()
        self._tokens: dict[Step, object] = {}
        self._objects: dict[Step, Object] = {}

    @property
    def signature(self) -> Signature:
        return Signature(tuple(self._tokens.items()))

    def finish(self) -> Arguments:
        """Give the arguments up, since the garbage that compiling leaves may outlive the call."""
        arguments = self.arguments
        del self.arguments
        return arguments

    def get(self, read: Callable[[Any, Any], Any], parent: int, key: Hashable, name: str) -> Object:
        step = Step(read, parent, key)
        if step not in self._objects:
            value, self._tokens[step] = self.arguments.take(step)
            self._objects[step] = self._object(value, self._tokens[step], name)
        return self._objects[step]

    def _param(self, type: Type, name: str) -> Value:
        self.params.append(Value(type, name))
        return self.params[-1]

    def _object(self, value: Any, token: object, name: str) -> Object:
        source, kind = len(self._tokens), type(value)
        if isinstance(token, shapes.Foreign) and token not in (
            shapes.HUGE,
            shapes.Foreign(f"`{name}`"),
        ):
            return Object(shapes.Foreign(f"`{name}`, {token.description}"))
        if isinstance(token, shapes.Static | shapes.Foreign):
            return Object(token)
        if isinstance(token, ArrayToken):
            return Object(shapes.View(self._array(token, name)))
        if kind is FunctionType:
            return Object(shapes.Helper(source, value.__code__))
        if kind is ModuleType:
            return Object(shapes.Module(source))
        if kind is range:
            start, stop, step = (self._param(Type.I64, x) for x in ("start", "stop", "step"))
            return Object(shapes.Range(), (start, stop, integer(1) if value.step == 1 else step))
        if kind is tuple:
            return shapes.pack([self.get(read_item, source, k, name) for k in range(len(value))])
        return shapes.number(kind, self._param(NUMBERS[kind], name))

    def _array(self, token: ArrayToken, name: str) -> Array:
        if token.same_as == len(self.arrays):
            shape = tuple(self._param(Type.I64, f"{name}_len{k}") for k in range(len(token.order)))
            array = Array(name, NUMBERS[token.kind], shape, token.order, token.dense)
            self.arrays.append(array)
            self.elements[array] = token.kind
            if not token.writable:
                self.read_only.add(array)
        return self.arrays[token.same_as]
