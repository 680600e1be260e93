"""Python values during specialisation: a shape that is known now, and machine values that are not.

Tuples, ranges, views, functions and modules exist only as shapes, so a kernel holds nothing but
scalars. A variable whose class depends on the path has a `Choice` of shapes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.kernel import Array
from liftgpu.ir.model import FALSE, TRUE, Const, Value
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.passes.scalars import Raises


@dataclass(frozen=True)
class Number:
    kind: type


@dataclass(frozen=True)
class Static:
    """None, a string, a known function, an int beyond 64 bits, or `UNBOUND`."""

    value: Hashable


@dataclass(frozen=True)
class Foreign:
    """An object with which a kernel can do nothing but pass it on."""

    description: str


@dataclass(frozen=True)
class Module:
    source: int


@dataclass(frozen=True)
class Helper:
    source: int
    code: CodeType


@dataclass(frozen=True)
class Method:
    """Of a number, whose leaves it has."""

    function: Any
    receiver: Shape


@dataclass(frozen=True)
class Range:
    """Its leaves are start, stop and step."""


@dataclass(frozen=True)
class View:
    """An array with its first axes indexed. Its leaves are those indices."""

    array: Array
    depth: int = 0


@dataclass(frozen=True)
class List:
    """One that an iteration makes. It has a local array for each leaf of its items."""

    origin: Hashable  # the operation that made it
    item: Shape | None  # None if it is empty
    arrays: tuple[Array, ...]
    length: Value


@dataclass(frozen=True)
class Tuple:
    items: tuple[Shape, ...]


@dataclass(frozen=True)
class Choice:
    """Its leaves are a flag for each option, one value for each machine type among its numbers,
    and then the leaves of the other options. So `float` and `np.float64` share their value."""

    options: tuple[Shape, ...]

    @property
    def number_types(self) -> list[Type]:
        return list(dict.fromkeys(NUMBERS[o.kind] for o in self.options if isinstance(o, Number)))


Shape = Number | Static | Foreign | Module | Helper | Method | Range | View | List | Tuple | Choice

NOTHING = Static(UNBOUND)
HUGE = Foreign("an int beyond 64 bits")


@dataclass(frozen=True)
class Object:
    shape: Shape
    leaves: tuple[Value, ...] = ()


def number(kind: type, value: Value) -> Object:
    return Object(Number(kind), (value,))


def pack(items: Sequence[Object]) -> Object:
    leaves = (leaf for item in items for leaf in item.leaves)
    return Object(Tuple(tuple(item.shape for item in items)), tuple(leaves))


def unpack(shapes: Iterable[Shape], leaves: Iterable[Value]) -> list[Object]:
    rest = iter(leaves)
    return [Object(shape, tuple(next(rest) for _ in slots(shape))) for shape in shapes]


def literal(value: Any) -> Object:
    kind = type(value)
    if kind is tuple:
        return pack([literal(item) for item in value])
    # For `x in {1, 2}`. Hashes agree with `==` for what every class of number holds exactly.
    if kind is frozenset and all(type(x) is str or x in range(-2048, 2049) for x in value):
        return literal(tuple(sorted(value, key=repr)))
    if kind in NUMBERS and (kind is not int or Type.I64.low <= value <= Type.I64.high):
        return number(kind, Const(value, NUMBERS[kind]))
    if value is None or value is UNBOUND or kind in (str, int):
        return Object(Static(value))
    return Object(Foreign(f"a constant of type `{kind.__name__}`"))


def slots(shape: Shape) -> list[Type]:
    """The types of a shape's leaves."""
    match shape:
        case Number(kind):
            return [NUMBERS[kind]]
        case Method(_, receiver):
            return slots(receiver)
        case Range():
            return [Type.I64] * 3
        case View(_, depth):
            return [Type.I64] * depth
        case Tuple(items):
            return [type for item in items for type in slots(item)]
        case Choice(options):
            others = (t for o in options if not isinstance(o, Number) for t in slots(o))
            return [*[Type.BOOL] * len(options), *shape.number_types, *others]
    return []


def options(shape: Shape) -> tuple[Shape, ...]:
    return shape.options if isinstance(shape, Choice) else (shape,)


def local_arrays(shape: Shape) -> Iterator[Array]:
    match shape:
        case View(array) if array.local:
            yield array
        case List():
            yield from shape.arrays
        case Tuple(parts) | Choice(parts):
            for part in parts:
                yield from local_arrays(part)


def _family(shape: Shape) -> Hashable:
    """Shapes of one family join without a `Choice`."""
    return len(shape.items) if isinstance(shape, Tuple) else shape


def join(shapes: Iterable[Shape]) -> Shape:
    """The least shape that can hold all of these."""
    families: dict[Hashable, Shape] = {}
    for option in (option for shape in shapes for option in options(shape)):
        known = families.setdefault(_family(option), option)
        if isinstance(known, Tuple) and isinstance(option, Tuple):
            items = zip(known.items, option.items, strict=True)
            families[_family(option)] = Tuple(tuple(map(join, items)))
    found = tuple(families.values())
    return Choice(found) if len(found) > 1 else found[0]


def cases(value: Object) -> list[tuple[Value, Object]]:
    """What it may be, each with the condition under which it is that."""
    if not isinstance(shape := value.shape, Choice):
        return [(TRUE, value)]
    leaves: Iterator[Value] = iter(value.leaves)
    flags = [next(leaves) for _ in shape.options]
    numbers = {type: next(leaves) for type in shape.number_types}
    found = [
        number(o.kind, numbers[NUMBERS[o.kind]])
        if isinstance(o, Number)
        else unpack([o], leaves)[0]
        for o in shape.options
    ]
    return list(zip(flags, found, strict=True))


def gather(found: Sequence[tuple[Value, Object]]) -> Object:
    """The inverse of `cases`, which also takes a part of its result."""
    if len(found) == 1:
        return found[0][1]
    shape = Choice(tuple(value.shape for _, value in found))
    return Object(shape, tuple(filled(_spread(found, shape), shape)))


def bound(value: Object) -> Object:
    """The value, given that reading it did not raise."""
    if NOTHING not in options(value.shape):
        return value
    if value.shape == NOTHING:
        raise Raises
    return gather([case for case in cases(value) if case[1].shape != NOTHING])


def widen(value: Object, shape: Shape) -> list[Value | None]:
    """Its leaves within a wider shape, with None for those that do not matter."""
    if value.shape == shape:
        return list(value.leaves)
    if isinstance(shape, Choice):
        return _spread(cases(value), shape)
    assert isinstance(shape, Tuple)
    assert isinstance(value.shape, Tuple)
    items = zip(unpack(value.shape.items, value.leaves), shape.items, strict=True)
    return [leaf for item, wider in items for leaf in widen(item, wider)]


def _spread(found: Sequence[tuple[Value, Object]], shape: Choice) -> list[Value | None]:
    present = {_family(value.shape): (flag, value) for flag, value in found}
    numbers = {v.leaves[0].type: v.leaves[0] for _, v in found if isinstance(v.shape, Number)}
    leaves: list[Value | None] = [present.get(_family(o), (FALSE,))[0] for o in shape.options]
    leaves += map(numbers.get, shape.number_types)
    for option in shape.options:
        if not isinstance(option, Number):
            case = present.get(_family(option))
            leaves += widen(case[1], option) if case else [None] * len(slots(option))
    return leaves


def filled(leaves: Iterable[Value | None], shape: Shape) -> list[Value]:
    return [leaf or constant(0, type) for leaf, type in zip(leaves, slots(shape), strict=True)]


def choose(builder: Builder, found: Sequence[tuple[Value, Object]]) -> Object:
    """The object whose condition holds, or else the last, without a branch."""
    shape = join(value.shape for _, value in found)
    leaves = widen(found[-1][1], shape)
    for condition, value in reversed(found[:-1]):
        leaves = [
            builder.apply("select", condition, new, old) if new and old else new or old
            for new, old in zip(widen(value, shape), leaves, strict=True)
        ]
    return Object(shape, tuple(filled(leaves, shape)))


def describe(shape: Shape) -> str:
    """A noun phrase for messages."""
    match shape:
        case Number(kind):
            return f"a number of type `{kind.__name__}`"
        case Static(int()):
            return "an int beyond 64 bits"
        case Static(value):
            return f"`{getattr(value, '__name__', None) or repr(value)[:40]}`"
        case Foreign(description):
            return description
        case Helper(_, code):
            return f"the function `{code.co_name}`"
        case View(array, depth):
            return f"a whole row of `{array.name}`" if depth else f"the whole array `{array.name}`"
        case Choice(found):
            return " or ".join(map(describe, found))
    return f"a {type(shape).__name__.lower()}"
