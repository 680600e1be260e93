"""`random.Random`, and so the functions of `random`, which are the methods of one.

Its methods that are written in Python are inlined from the installed library. Only those that use
what a kernel lacks, such as a set, have recipes.
"""

from __future__ import annotations

import random
from functools import partial
from typing import Any

from liftgpu.errors import Unsupported
from liftgpu.packing import classes
from liftgpu.packing.read_set import volatile
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import NOTHING, AbstractValue, Given, Number
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import declare_recipes, guard_for, lowering
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library import sequences
from liftgpu.specialise.library.ndarrays import arrays
from liftgpu.specialise.library.streams import sampling, states, stdlib_recipes
from liftgpu.specialise.library.streams.draws import (
    BoundToGenerator,
    RandomStream,
    open_stream,
    stream_of,
)

_SPARE = "gauss_next"  # the one attribute of an instance

declare_recipes(stdlib_recipes)
declare_recipes(sampling)


@guard_for(random.Random)
def _guard(_: object, generator: random.Random) -> ClassGuard:
    return ClassGuard(random.Random)


@volatile
def _read_is_patched(generator: random.Random, _: None) -> str:
    """Whether its methods may get their bits from anything but its own stream."""
    members = vars(random.Random)
    is_plain = "random" not in members and "getrandbits" not in members
    is_plain = is_plain and members["_randbelow"] is members["_randbelow_with_getrandbits"]
    return "" if is_plain and vars(generator).keys() == {_SPARE} else "patched"


def _read_state(generator: random.Random, _: None) -> Any:
    return states.python_state(generator)


@open_stream.register(random.Random)
def _open(ctx: Specialiser, generator: AbstractValue) -> AbstractValue | None:
    assert isinstance(generator.shape, Given)
    source = generator.shape.source
    if not states.is_python_state_known():
        return None
    if static(ctx.inputs.get(_read_is_patched, source, None, "")):
        raise Unsupported("a draw from a `Random` whose attributes have been replaced")
    state = ctx.inputs.get(_read_state, source, None, ctx.inputs.names[source])
    return abstract.compound(RandomStream, [state], random.Random, states.Layout.PYTHON_TWISTER)


@volatile
def _read_member(_: object, name: str) -> Any:
    return classes.member(random.Random, name)


def _read_attributes(generator: random.Random, _: None) -> dict[str, Any]:
    return vars(generator)


def _attributes(ctx: Specialiser, generator: AbstractValue) -> AbstractValue:
    assert isinstance(generator.shape, Given)
    return ctx.inputs.get(_read_attributes, generator.shape.source, None, "generator")


@protocol.get_attribute.register(random.Random, when=lambda shape: isinstance(shape, Given))
def _get_attribute(ctx: Specialiser, generator: AbstractValue, name: str) -> AbstractValue | None:
    stream_of(ctx, generator)
    if name == _SPARE:
        return ctx.operate("getitem", _attributes(ctx, generator), abstract.literal(name))
    member = ctx.inputs.get(_read_member, FRAME, name, name)
    if member.shape == NOTHING or not isinstance(member.shape, abstract.Helper | abstract.Static):
        return None
    return abstract.compound(BoundToGenerator, [member, generator])


@protocol.set_attribute.register(random.Random, when=lambda shape: isinstance(shape, Given))
def _set_attribute(
    ctx: Specialiser, generator: AbstractValue, name: str, item: AbstractValue
) -> AbstractValue | None:
    if name != _SPARE:
        return None
    return ctx.operate("setitem", item, _attributes(ctx, generator), abstract.literal(name))


def _original(name: str) -> list[Any]:
    """Return the method, unless the program has replaced it."""
    method = classes.member(random.Random, name)
    code = getattr(method, "__code__", None)
    is_native = getattr(method, "__objclass__", None) is random.Random.__base__
    return [method] if is_native or (code and code.co_filename == random.__file__) else []


def _follow(
    recipe: Any, ctx: Specialiser, /, *given: AbstractValue, **keywords: AbstractValue
) -> AbstractValue:
    return ctx.apply(recipe, *given, **keywords)


for _name, _recipe in {
    "random": stdlib_recipes.random,
    "getrandbits": stdlib_recipes.getrandbits,
    "_randbelow_with_getrandbits": stdlib_recipes.below,
    "choices": stdlib_recipes.choices,
}.items():
    lowering(*_original(_name))(partial(_follow, _recipe))


@lowering(*_original("randrange"))
def _randrange(
    ctx: Specialiser,
    generator: AbstractValue,
    /,
    start: AbstractValue,
    stop: AbstractValue = NONE,
    step: AbstractValue = NONE,
) -> AbstractValue:
    return ctx.apply(stdlib_recipes.randrange, generator, start, stop, step)


@lowering(*_original("sample"))
def _sample(
    ctx: Specialiser, generator: AbstractValue, /, population: AbstractValue, k: AbstractValue
) -> AbstractValue:
    kind = population.shape.python_class()
    is_sequence = kind in (list, tuple, range, str) and sequences.has_positions(population.shape)
    if arrays.is_array(population) or not is_sequence or k.shape != Number(int):
        raise Unsupported(f"`sample` of {population.shape.describe()}")
    return ctx.apply(stdlib_recipes.sample, generator, population, k)
