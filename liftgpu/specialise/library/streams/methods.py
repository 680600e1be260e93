"""Methods that are bound to a generator, as `random.gauss` and `np.random.normal` are."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from liftgpu.ir.core import Block, Op
from liftgpu.ir.externs import Extern
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import Type
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Compound
from liftgpu.specialise.core.guards import Constants, SourceGuard
from liftgpu.specialise.core.inputs import Taken, value_of
from liftgpu.specialise.core.registry import LOWERINGS, guard_for
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.streams.generators import open_stream, stream_of

_USUAL_TRIES = 2  # of a loop that draws until it accepts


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
        if not (is_approximate and op.result.type is Type.F64):
            return (op,)
        row = PRIMITIVES[op.kind]
        extern = Extern(
            row.name, (Type.F64,) * row.arity, Type.F64, row.cost, 2, f"lg_{row.name}_f64"
        )
        return (replace(op, kind="call_pure_extern", attribute=extern),)

    ctx.builder.ops[start:] = rewrite(emitted, rule).ops
