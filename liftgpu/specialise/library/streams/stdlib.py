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
from liftgpu.specialise.core.abstract import AbstractValue, Given, Number
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import LOWERINGS, declare_recipes, guard_for, lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library.streams import sampling, states, stdlib_recipes
from liftgpu.specialise.library.streams.generators import (
    RandomStream,
    new_stream,
    open_stream,
    stream_of,
)
from liftgpu.specialise.library.streams.methods import BoundToGenerator

_SPARE = "gauss_next"  # the one attribute of an instance

declare_recipes(stdlib_recipes)
declare_recipes(sampling)


def _original(name: str) -> list[Any]:
    """Return the method, unless the program has replaced it."""
    method = classes.member(random.Random, name)
    code = getattr(method, "__code__", None)
    is_native = getattr(method, "__objclass__", None) is random.Random.__base__
    return [method] if is_native or (code and code.co_filename == random.__file__) else []


# What the class itself has under these names. It inherits the first two.
_RELIED_ON = "random", "getrandbits", "_randbelow", "seed", "__init__"
_ORIGINALS = None, None, *(x for name in _RELIED_ON[2:] for x in _original(name))


@guard_for(random.Random)
def _guard(_: object, generator: random.Random) -> ClassGuard:
    return ClassGuard(random.Random)


@volatile
def _read_is_patched(generator: object, _: None) -> str:
    """Whether a method that recipes stand for is replaced, in the class or in a given instance."""
    members = vars(random.Random)
    is_plain = tuple(map(members.get, _RELIED_ON)) == _ORIGINALS
    if isinstance(generator, random.Random):
        is_plain = is_plain and vars(generator).keys() == {_SPARE}
    return "" if is_plain else "patched"


def _check_unpatched(ctx: Specialiser, source: int) -> None:
    if static(ctx.inputs.get(_read_is_patched, source, None, "")):
        raise Unsupported("a `Random` whose methods or attributes have been replaced")


def _read_state(generator: random.Random, _: None) -> Any:
    return states.python_state(generator)


@open_stream.register(random.Random)
def _open(ctx: Specialiser, generator: AbstractValue) -> AbstractValue | None:
    assert isinstance(generator.shape, Given)
    source = generator.shape.source
    if not states.is_python_state_known():
        return None
    _check_unpatched(ctx, source)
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


@protocol.get_attribute.register(random.Random)
def _get_attribute(ctx: Specialiser, generator: AbstractValue, name: str) -> AbstractValue | None:
    stream_of(ctx, generator)
    if name == _SPARE and isinstance(generator.shape, Given):
        return ctx.operate("getitem", _attributes(ctx, generator), abstract.literal(name))
    if name == _SPARE:
        return ctx.apply(stdlib_recipes.spare, abstract.parts(generator)[1])
    member = ctx.inputs.get(_read_member, FRAME, name, name)
    if not (isinstance(member.shape, abstract.Helper) or _is_lowered(member)):
        return None
    return abstract.compound(BoundToGenerator, [member, generator])


def _is_lowered(member: AbstractValue) -> bool:
    return isinstance(member.shape, abstract.Static) and id(member.shape.value) in LOWERINGS


@protocol.set_attribute.register(random.Random)
def _set_attribute(
    ctx: Specialiser, generator: AbstractValue, name: str, item: AbstractValue
) -> AbstractValue | None:
    stream_of(ctx, generator)
    if name != _SPARE or item.shape not in (NONE.shape, Number(float)):
        return None
    if isinstance(generator.shape, Given):
        return ctx.operate("setitem", item, _attributes(ctx, generator), abstract.literal(name))
    return ctx.apply(stdlib_recipes.put_by, abstract.parts(generator)[1], item)


@lowering(random.Random)
def _new(ctx: Specialiser, /, x: AbstractValue) -> AbstractValue:
    _check_unpatched(ctx, FRAME)
    generator = new_stream(
        ctx, random.Random, states.Layout.PYTHON_TWISTER, states.TWISTER_WORDS, 2
    )
    _seed(ctx, generator, x)
    return generator


@lowering(*_original("seed"))
def _seed(ctx: Specialiser, generator: AbstractValue, /, a: AbstractValue) -> AbstractValue:
    if a.shape != Number(int):
        raise Unsupported(f"a seed that is {a.shape.describe()}")
    return ctx.apply(stdlib_recipes.seed, generator, a)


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
    step: AbstractValue | None = None,
) -> AbstractValue:
    if step == NONE:
        raise Raises
    return ctx.apply(stdlib_recipes.randrange, generator, start, stop, step or NONE)


@lowering(*_original("sample"))
def _sample(
    ctx: Specialiser, generator: AbstractValue, /, population: AbstractValue, k: AbstractValue
) -> AbstractValue:
    if population.shape.python_class() not in (list, tuple, range, str):
        raise Unsupported(f"`sample` of {population.shape.describe()}")
    count = abstract.whole_number(ctx.objects.index(k, "a count of"))
    return ctx.apply(stdlib_recipes.sample, generator, population, count)
