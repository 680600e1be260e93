"""Single draws, as calls of the helpers in `codegen/include/streams.h`.

Recipes call `draw` and `exported`. All that is arithmetic on the result is left to them, so a draw
seldom has an argument, and can be made ahead of the loop that needs it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.core import Block, Op, Value, integer
from liftgpu.ir.externs import POINTER, Extern
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Compound, View
from liftgpu.specialise.core.externs import address_argument
from liftgpu.specialise.core.guards import Constants, SourceGuard
from liftgpu.specialise.core.inputs import Taken, value_of
from liftgpu.specialise.core.registry import LOWERINGS, guard_for, lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.ndarrays import views
from liftgpu.specialise.library.streams.sharing import read_has_rivals
from liftgpu.specialise.library.streams.states import Layout

_STATE = POINTER, Type.I64  # with its layout
_REAL, _WHOLE = Type.F64, Type.I64
_USUAL_TRIES = 2  # of a loop that draws until it accepts


@dataclass(frozen=True)
class RandomStream(Compound):
    """A generator: a view of its state and perhaps one of the normal number that it has put by."""

    kind: type
    layout: Layout

    def python_class(self) -> type:
        return self.kind


def new_stream(ctx: Specialiser, kind: type, layout: Layout, *words: int) -> AbstractValue:
    """Return a generator that the iteration makes, with arrays that have yet to be seeded.

    They have so many 32-bit words, but are made of doubles, which are aligned for anything.
    """
    if ctx.is_program:
        raise Unsupported("a random generator beside array statements")
    arrays = (views.allocate(ctx, np.float64, [integer(-(-n // 2))]).view() for n in words)
    return abstract.compound(RandomStream, list(arrays), kind, layout)


# Returns the `RandomStream` of a given generator. Each class of generator has a rule.
open_stream = protocol.Operation[[], AbstractValue]()


def stream_of(ctx: Specialiser, generator: AbstractValue) -> AbstractValue:
    if ctx.is_program:  # which has NumPy make whole arrays of them
        raise Unsupported("a random draw beside array statements")
    if isinstance(generator.shape, RandomStream):
        return generator
    if not isinstance(generator.shape, abstract.Given):
        raise Unsupported("a draw from one of several generators in a list")
    if static(ctx.inputs.get(read_has_rivals, FRAME, None, "")):
        raise Unsupported("a draw from a generator that another thread may be using")
    return open_stream.require("a draw from", ctx, generator)


# Bound methods, as `random.gauss` and `np.random.normal` are


@dataclass(frozen=True)
class BoundGuard(SourceGuard):
    """A method that is bound to a generator. Its function and that object are inputs too."""

    kind: type
    owner: type

    def condition(self, x: str, constants: Constants) -> str:
        kind, owner = constants.name(self.kind), constants.name(self.owner)
        return f"type({x}) is {kind} and type({x}.__self__) is {owner}"


@guard_for(MethodType, BuiltinMethodType)
def _bound_guard(_: object, method: Any) -> BoundGuard | None:
    owner = type(method.__self__)
    if not open_stream.has_rule(abstract.Given(FRAME, owner)):
        return None
    function = _read_function(method, None)
    is_supported = type(function) is FunctionType or id(function) in LOWERINGS
    return BoundGuard(type(method), owner) if is_supported else None


def _read_function(method: Any, _: None) -> Any:
    if type(method) is MethodType:
        return method.__func__
    members = (vars(kind).get(method.__name__) for kind in type(method.__self__).__mro__)
    return next((x for x in members if type(x) is MethodDescriptorType), None)


def _read_owner(method: Any, _: None) -> Any:
    return method.__self__


@value_of.register
def _bound(_: BoundGuard, taken: Taken) -> AbstractValue:
    function = taken.inputs.get(_read_function, taken.source, None, taken.name)
    generator = taken.inputs.get(_read_owner, taken.source, None, "generator")
    return abstract.compound(BoundToGenerator, [function, generator])


@dataclass(frozen=True)
class BoundToGenerator(Compound):
    """A function and a generator. Unlike another method's, its calls are `within_generator`."""

    def describe(self) -> str:
        return "a method of a random generator"


@protocol.call.register(BoundToGenerator)
def _call(
    ctx: Specialiser, method: AbstractValue, given: Sequence[AbstractValue], keywords: Any
) -> AbstractValue:
    function, generator = abstract.parts(method)
    stream_of(ctx, generator)  # here, where any refusal is about the user's own line
    with within_generator(ctx):
        return ctx.call(function, generator, *given, **keywords)


@contextlib.contextmanager
def within_generator(ctx: Specialiser) -> Iterator[None]:
    """Treat what is emitted meanwhile as a generator's own code, at the position of its call.

    Its `while` loops soon end, and its math functions give the C library's last bits. A kernel
    might otherwise use their versions for vectors, and a seed would give other numbers.
    """
    call, start = ctx.builder.position, len(ctx.builder.ops)
    yield
    emitted = Block((), tuple(ctx.builder.ops[start:]))
    loops = (op.attribute for op in emitted.walk() if op.kind == "loop")
    labels = {label: replace(label, usual_trips=_USUAL_TRIES) for label in loops}

    def rule(op: Op) -> Iterable[Op]:
        position = replace(op.position, line=call.line, helper=call.helper, in_bulk=True, target="")
        op = replace(op, attribute=labels.get(op.attribute, op.attribute), position=position)
        is_approximate = op.kind in PRIMITIVES and PRIMITIVES[op.kind].approximate
        if not (is_approximate and op.result.type is _REAL):
            return (op,)
        row = PRIMITIVES[op.kind]
        extern = Extern(row.name, (_REAL,) * row.arity, _REAL, row.cost, 2, f"lg_{row.name}_f64")
        return (replace(op, kind="call_pure_extern", attribute=extern),)

    ctx.builder.ops[start:] = rewrite(emitted, rule).ops


# The draws


def _helper(
    name: str, parameters: Sequence[Type], result: Type | None, cost: int, python: int
) -> Extern:
    return Extern(name, (*_STATE, *parameters), result, cost, python, f"lg_{name}", is_draw=True)


def _with_fill(single: Extern) -> Extern:
    name, parameters = single.name.replace("draw", "fill"), (*single.parameters, POINTER, _WHOLE)
    return replace(single, fill=Extern(name, parameters, None, helper=f"lg_{name}"))


_INDEX = [_WHOLE], _WHOLE, 16
_MASKED_INDEX = _with_fill(_helper("draw_masked_index", *_INDEX, python=80))
_SCALED_INDEX = _helper("draw_scaled_index", *_INDEX, python=80)
# The costs in CPython are those of NumPy's methods, where it has the draw.
_DRAWS = {
    "uniform": _with_fill(_helper("draw_uniform", [], _REAL, 10, python=8)),
    "bits": _helper("draw_bits", [_WHOLE], _WHOLE, 6, python=3),
    "python index": _with_fill(_helper("draw_python_index", *_INDEX, python=10)),
    "masked index": _MASKED_INDEX,
    "scaled index": _SCALED_INDEX,
    "masked index in a loop": replace(_MASKED_INDEX, python_cost=0),
    "scaled index in a loop": replace(_SCALED_INDEX, python_cost=0),
    "exponential": _helper("draw_exponential", [], _REAL, 30, python=16),
    "gauss": _with_fill(_helper("draw_gauss", [POINTER], _REAL, 40, python=20)),
    "gamma": _helper("draw_gamma", [POINTER, _REAL], _REAL, 100, python=20),
    "beta": _helper("draw_beta", [POINTER, _REAL, _REAL], _REAL, 200, python=30),
    "binomial": _helper("draw_binomial", [Type.BOOL, _WHOLE, _REAL], _WHOLE, 150, python=40),
    "python seed": _helper("seed_python", [_WHOLE], None, 10_000, python=300),
    "legacy seed": _helper("seed_legacy", [POINTER, _WHOLE], None, 3_000, python=200),
    "pcg64 seed": _helper("seed_pcg64", [_WHOLE], None, 200, python=400),
}


def require(condition: bool) -> None:
    """Fault unless it holds. Unlike an `if` that raises, this decides nothing about later draws."""
    raise NotImplementedError


@lowering(require)
def _require(ctx: Specialiser, condition: AbstractValue) -> AbstractValue:
    ctx.builder.check(ctx.truth(condition))
    return NONE


def draw(generator: Any, name: str, *arguments: Any) -> Any:
    """Make one of the `_DRAWS`. That of an index is from 0 to its argument, both included."""
    raise NotImplementedError


@lowering(draw)
def _draw(
    ctx: Specialiser, generator: AbstractValue, name: AbstractValue, *arguments: AbstractValue
) -> AbstractValue:
    extern, builder = _DRAWS[static(name)], ctx.builder
    result = _emit(ctx, generator, extern, [x.leaves[0] for x in arguments])
    if extern.name.endswith("index"):  # This changes nothing, but shows its range to the analyses.
        most = arguments[0].leaves[0]
        within = builder.apply("min", builder.apply("max", result.leaves[0], integer(0)), most)
        return abstract.whole_number(within)
    return result


def exported(generator: Any, name: str, result: type, is_valid: bool, *arguments: Any) -> Any:
    """Call NumPy's `random_<name>`. It is a fault unless the arguments are valid."""
    raise NotImplementedError


@lowering(exported)
def _exported(
    ctx: Specialiser,
    generator: AbstractValue,
    name: AbstractValue,
    result: AbstractValue,
    is_valid: AbstractValue,
    *arguments: AbstractValue,
) -> AbstractValue:
    values, type = [x.leaves[0] for x in arguments], _WHOLE if static(result) is int else _REAL
    helper = f"numpy_{'whole' if type is _WHOLE else 'real'}{len(values)}"
    helper = "numpy_binomial" if static(name) == "binomial" else helper
    parameters = POINTER, Type.BOOL, *(x.type for x in values)
    extern = _helper(helper, parameters, type, 100 if values else 20, python=20)
    routine = address_argument(ctx, extern, _address(static(name)))
    ctx.builder.check(condition := ctx.truth(is_valid))
    return _emit(ctx, generator, extern, [routine, condition, *values])


@functools.cache
def _address(name: str) -> int:
    """NumPy exports these for `ctypes` and `cffi`, as its own examples show."""
    from numpy.random import _generator

    try:
        routine = ctypes.CDLL(_generator.__file__)[f"random_{name}"]
    except (AttributeError, OSError):
        raise Unsupported(f"`{name}`, whose routine this NumPy does not export") from None
    return ctypes.cast(routine, ctypes.c_void_p).value or 0


def _emit(
    ctx: Specialiser, generator: AbstractValue, extern: Extern, values: Sequence[Value]
) -> AbstractValue:
    """The pointers that the values leave out are to the state and to the spare number."""
    stream = stream_of(ctx, generator)
    assert isinstance(stream.shape, RandomStream)
    pointers = []
    for view in stream.shape.items[: len(extern.parameters) - len(values) - 1]:
        if not isinstance(view, View):
            raise Unsupported("a draw from one of several generators")
        if view.array.local:  # which declines one that has been copied out of a branch
            ctx.change(view.array)
        pointers.append(ctx.builder.address_of(view.array))
    state, *spare = pointers
    layout = integer(int(stream.shape.layout))
    results = ctx.builder.call_extern(extern, state, layout, *spare, *values)
    return abstract.number(float if extern.result is _REAL else int, *results) if results else NONE
