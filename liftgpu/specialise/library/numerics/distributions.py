"""Distributions of `scipy.stats` such as `norm`, and frozen ones such as `norm(mu, sigma)`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.packing.read_set import volatile
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import AbstractValue, Compound, Given, Storage, literal
from liftgpu.specialise.core.guards import ClassGuard
from liftgpu.specialise.core.registry import declare_recipes, guard_for, lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Specialiser, static
from liftgpu.specialise.library.ndarrays import arrays, elementwise, strides
from liftgpu.specialise.library.numerics import distribution_recipes as recipes
from liftgpu.specialise.library.numerics import parameters
from liftgpu.specialise.library.numerics.declaration import allow_other_steps, library_call

stats: Any = importlib.import_module("scipy.stats")

_Keywords = Mapping[str, AbstractValue]
_Step = Callable[[Any, Any, Any], Any]

# The name of each distribution, by its class.
FAMILIES = {type(getattr(stats, name)): name for name in ("norm", "t", "chi2", "poisson")}
_FROZEN = [
    getattr(importlib.import_module(stats.rv_continuous.__module__), name)
    for name in ("rv_continuous_frozen", "rv_discrete_frozen")
]
# For each method: what is done to its argument, and then to the standard form's result.
_STEPS: dict[str, tuple[_Step, _Step]] = {
    "pdf": (recipes.standardised, recipes.scaled_density),
    "logpdf": (recipes.standardised, recipes.scaled_log_density),
    **dict.fromkeys(
        ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"), (recipes.standardised, recipes.unscaled)
    ),
    **dict.fromkeys(("ppf", "isf"), (recipes.probability, recipes.scaled_point)),
}
_WIDE = frozenset({int, float, np.int64, np.float64})
_OVERHEAD = 100  # of a method, as a multiple of a ufunc's call

declare_recipes(recipes, "numpy")


@dataclass(frozen=True)
class Frozen(Compound):
    """One that an iteration makes: the distribution, and its parameters in order."""

    def describe(self) -> str:
        return "a frozen distribution"


@guard_for(*FAMILIES, *_FROZEN)
def _guard(_: object, distribution: object) -> ClassGuard:
    return ClassGuard(type(distribution))


@volatile
def _read_member(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


@volatile
def _read_method(owner: Any, name: str) -> tuple[Any, ...]:
    """Return its function and what that is bound to, since a bound method is new each time."""
    found = getattr(owner, name, None)
    return (found.__func__, found.__self__) if type(found) is MethodType else (found,)


@volatile
def _read_keywords(frozen: Any, _: None) -> tuple[Any, ...]:
    """Return each name followed by its value."""
    return tuple(x for item in frozen.kwds.items() for x in item)


def _is_scipys(function: object) -> bool:
    """Tell by its globals, since a wrapper may have copied its `__module__`."""
    namespace = function.__globals__ if type(function) is FunctionType else {}
    return str(namespace.get("__name__")).startswith("scipy.")


@volatile
def _read_is_standard(distribution: Any, method: str) -> str:
    """Tell whether it has the usual support, and SciPy's own code behind a method."""
    usual = getattr(stats, FAMILIES[type(distribution)])
    functions = (
        getattr(getattr(distribution, x), "__func__", None) for x in (method, f"_{method}")
    )
    is_own = all(map(_is_scipys, functions))
    has_support = (distribution.a, distribution.b) == (usual.a, usual.b)
    return "standard" if is_own and has_support and math.isnan(distribution.badvalue) else ""


def _given(value: AbstractValue) -> Given:
    if not isinstance(value.shape, Given):
        raise Unsupported(f"a method of `scipy.stats` on {value.shape.describe()}")
    return value.shape


def _family(distribution: AbstractValue) -> str:
    if not (name := FAMILIES.get(_given(distribution).kind)):
        raise Unsupported(f"a method of `scipy.stats` on {distribution.shape.describe()}")
    return name


@protocol.get_attribute.register(*FAMILIES, *_FROZEN)
def _method(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    """It is looked up on each entry, so a method that the program has replaced is a helper."""
    if name not in _STEPS or not isinstance(value.shape, Given):
        return None
    parts = abstract.parts(ctx.inputs.get(_read_method, value.shape.source, name, name))
    return abstract.compound(abstract.Method, parts) if len(parts) > 1 else parts[0]


def _parameters(
    family: str, given: Sequence[AbstractValue], keywords: _Keywords
) -> list[AbstractValue]:
    """Return the shapes, `loc` and `scale`."""
    distribution, defaults = getattr(stats, family), {"loc": literal(0), "scale": literal(1)}
    names = [*(distribution.shapes or "").replace(",", " ").split(), *defaults]
    allowed = names[:-1] if isinstance(distribution, stats.rv_discrete) else names
    values = {**defaults, **dict(zip(allowed, given, strict=False)), **keywords}
    is_bound = len(given) <= len(allowed) and set(keywords) <= set(allowed[len(given) :])
    if not is_bound or len(values) < len(names):
        raise Raises
    return [values[name] for name in names]


def _evaluate(
    method: str, ctx: Specialiser, owner: AbstractValue, /, *given: AbstractValue, **keywords: Any
) -> AbstractValue:
    family = _family(owner)
    name, standard = f"`{family}.{method}`", getattr(recipes, f"{family}_{method}", None)
    if not standard:
        raise Unsupported(name)
    if not static(ctx.inputs.get(_read_is_standard, _given(owner).source, method, "")):
        raise Unsupported(f"{name} of a distribution that has been altered")
    allow_other_steps(ctx, name)
    x, others = _first_argument(method, family, given, keywords)
    operands = [_operand(ctx, name, x, parameters.REALS)]
    *shapes, loc, scale = _parameters(family, given[1:], others)
    operands += (_operand(ctx, name, y, parameters.REALS) for y in (loc, scale))
    operands += (_operand(ctx, name, y, _WIDE) for y in shapes)
    before, after = _STEPS[method]

    def of_numbers(
        x: AbstractValue, loc: AbstractValue, scale: AbstractValue, *shapes: AbstractValue
    ) -> AbstractValue:
        with library_call(ctx, _OVERHEAD):
            value = ctx.apply(standard, ctx.apply(before, x, loc, scale), *shapes)
            return ctx.objects.cast(ctx.apply(after, value, loc, scale), np.float64)

    if not any(map(arrays.is_array, operands)):
        return of_numbers(*operands)
    result = elementwise.apply(ctx, _a_double, operands, of_numbers)
    return strides.store(ctx, result, Storage(strides.c_order(len(arrays.extents(result)))))


def _first_argument(
    method: str, family: str, given: Sequence[AbstractValue], keywords: _Keywords
) -> tuple[AbstractValue, _Keywords]:
    """Return it, and the keywords that are left."""
    if given:
        return given[0], keywords
    name = getattr(type(getattr(stats, family)), method).__code__.co_varnames[1]
    if name not in keywords:
        raise Raises
    return keywords[name], {key: x for key, x in keywords.items() if key != name}


def _operand(
    ctx: Specialiser, name: str, value: AbstractValue, kinds: frozenset[type]
) -> AbstractValue:
    convert = parameters.either(parameters.numpy_number(kinds), parameters.array(kinds))
    if not (operand := convert(ctx, value)):
        raise Unsupported(f"{name} of {value.shape.describe()}")
    return operand


def _a_double(*_: object) -> np.float64:
    return np.float64()


# Frozen distributions


def _evaluate_frozen(
    method: str, ctx: Specialiser, frozen: AbstractValue, x: AbstractValue, /
) -> AbstractValue:
    source = _given(frozen).source
    owner, given = (ctx.inputs.get(_read_member, source, name, name) for name in ("dist", "args"))
    named = abstract.parts(ctx.inputs.get(_read_keywords, source, None, "keywords"))
    keywords = dict(zip(map(static, named[::2]), named[1::2], strict=True))
    return _evaluate(method, ctx, owner, x, *abstract.parts(given), **keywords)


@protocol.call.register(*FAMILIES)
def _freeze(
    ctx: Specialiser, owner: AbstractValue, given: Sequence[AbstractValue], keywords: _Keywords
) -> AbstractValue:
    family = _family(owner)
    values = _parameters(family, given, keywords)
    if not all(abstract.is_number(x.shape) for x in values):
        raise Unsupported(f"`{family}` frozen with anything but numbers")
    if issubclass(_given(owner).kind, stats.rv_discrete):
        del values[-1]  # since it takes no scale
    return abstract.compound(Frozen, [owner, *values])


@protocol.get_attribute.register(Frozen)
def _method_of_frozen(ctx: Specialiser, frozen: AbstractValue, name: str) -> AbstractValue | None:
    if name not in _STEPS:
        return None
    function = AbstractValue(abstract.Static(_evaluate_made))
    return abstract.compound(abstract.Method, [function, abstract.pack([frozen, literal(name)])])


def _evaluate_made(receiver: Any, x: Any) -> Any:
    """Stand for a method of a `Frozen`. The receiver is a pair of that and the method's name."""
    raise NotImplementedError


@lowering(_evaluate_made)
def _lower_made(ctx: Specialiser, receiver: AbstractValue, x: AbstractValue, /) -> AbstractValue:
    frozen, method = abstract.parts(receiver)
    owner, *values = abstract.parts(frozen)
    return _evaluate(static(method), ctx, owner, x, *values)


for _name in _STEPS:
    for _classes, _lower in ((FAMILIES, _evaluate), (_FROZEN, _evaluate_frozen)):
        _functions = (getattr(x, _name, None) for x in _classes)
        lowering(*filter(_is_scipys, _functions))(partial(_lower, _name))
