"""Attributes, as `object.__getattribute__` finds them, and instances that an iteration makes."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from liftgpu.errors import Unsupported
from liftgpu.ir.types import UNBOUND
from liftgpu.packing import classes
from liftgpu.packing.columns import By, Slot
from liftgpu.packing.read_set import volatile
from liftgpu.packing.standin import StandIn
from liftgpu.specialise.core import abstract, protocol
from liftgpu.specialise.core.abstract import (
    NOTHING,
    AbstractValue,
    Instance,
    Packed,
    Static,
    Tuple,
)
from liftgpu.specialise.core.assumptions import Restart
from liftgpu.specialise.core.functions import RULES
from liftgpu.specialise.core.library import ATTRIBUTES, METHODS
from liftgpu.specialise.core.registry import LOWERINGS, lowering
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.signature import FRAME, read_attribute
from liftgpu.specialise.core.specialiser import NONE, Specialiser, static
from liftgpu.specialise.library import emission, iteration, packed
from liftgpu.specialise.library.ndarrays import array_functions, arrays, descriptions, rearranging

_ENDS = "start", "stop", "step"
INSTANCES = (
    Packed,
    Tuple,
    Instance,
)  # how an object of the user's class may be held


@volatile
def _read_member(_: Any, key: tuple[type, str]) -> tuple[Any, ...]:
    """What sort of thing a class has under a name, and then the parts of that."""
    found = classes.member(*key)
    kind = type(found)
    if found is UNBOUND or kind is MemberDescriptorType:
        return ("nothing",)
    if kind is property:
        return "property", found.fget, found.fset
    if kind is staticmethod or kind is classmethod:
        return "staticmethod" if kind is staticmethod else "classmethod", found.__func__
    if kind is FunctionType or issubclass(kind, StandIn):
        return "method", found
    if kind is classes.FIELD:
        return ("field",)
    if not classes.is_descriptor(found):
        return "value", found
    overrides = any(classes.is_descriptor(found, how) for how in ("__set__", "__delete__"))
    return "overriding" if overrides else "descriptor", found


def _read_hook(_: Any, key: tuple[type, str]) -> str:
    return key[1] * classes.is_hooked(*key)


def _member(ctx: Specialiser, kind: type, name: str) -> tuple[str, list[AbstractValue]]:
    sort, *parts = abstract.parts(ctx.inputs.get(_read_member, FRAME, (kind, name), name))
    return static(sort), parts


def _unhooked(ctx: Specialiser, kind: type, hook: str) -> None:
    if static(ctx.inputs.get(_read_hook, FRAME, (kind, hook), hook)):
        raise Unsupported(f"an object whose class `{kind.__name__}` has its own `{hook}`")


def _method(function: AbstractValue, receiver: AbstractValue) -> AbstractValue:
    return abstract.compound(abstract.Method, [function, receiver])


def _user_class(value: AbstractValue) -> type | None:
    if isinstance(value.shape, INSTANCES):
        kind = value.shape.kind
        return kind if classes.is_written_in_python(kind) or classes.is_named_tuple(kind) else None
    return None


def special(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    """A method such as `__add__` that the value's class defines in Python, bound to it."""
    if kind := _user_class(value):
        sort, parts = _member(ctx, kind, name)
        if sort == "method":
            return _method(parts[0], value)
        if sort != "nothing" and not (parts and isinstance(parts[0].shape, Static)):
            raise Unsupported(f"`{name}` of {value.shape.describe()}")
    return None


def get(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue:
    if found := protocol.get_attribute.attempt(ctx, value, name):
        return found
    kind = np.ndarray if arrays.is_array(value) else value.shape.python_class()
    if kind and id(function := classes.member(kind, name)) in LOWERINGS:
        return _method(AbstractValue(Static(function)), value)
    raise Unsupported(f"the attribute `{name}` of {value.shape.describe()}")


protocol.get_attribute.register(abstract.View, abstract.Lazy, abstract.DType, np.finfo, np.iinfo)(
    descriptions.attribute
)


@protocol.get_attribute.register(abstract.Number, abstract.Choice, when=abstract.is_number)
def _of_number(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if name in ATTRIBUTES:
        return ctx.objects.numeric(RULES[ATTRIBUTES[name]].lower, name, value)
    return _method(AbstractValue(Static(METHODS[name])), value) if name in METHODS else None


@protocol.get_attribute.register(abstract.Module)
def _of_module(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    assert isinstance(value.shape, abstract.Module)
    source = value.shape.source
    if ctx.inputs.arguments.values[source] is np and name == "random" and name not in vars(np):
        np.random  # noqa: B018 (NumPy imports it on first use, and the next walk loads our rules)
        raise Restart
    found = ctx.inputs.get(read_attribute, source, name, name)
    return None if found.shape == NOTHING else found


@protocol.get_attribute.register(abstract.Slice)
def _of_slice(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    return [*abstract.parts(value), NONE][_ENDS.index(name)] if name in _ENDS else None


@protocol.get_attribute.register(abstract.View, abstract.Lazy)
def _of_array(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    match name:
        case "mT":
            return rearranging.matrix_transpose(ctx, value)
        case "T":
            return rearranging.transpose(ctx, value)
        case "real" | "imag":
            return array_functions.part(ctx, value, name)
        case "flat":
            return iteration.stream(ctx, np.flatiter, value)
    return None


@protocol.get_attribute.register(Static, when=lambda shape: isinstance(shape.value, type))
def _of_class(ctx: Specialiser, owner: AbstractValue, name: str) -> AbstractValue:
    kind = static(owner)
    sort, parts = _member(ctx, kind, name)
    if classes.member(type(kind), name) is UNBOUND or kind is object:
        if sort == "classmethod":
            return _method(parts[0], owner)
        if sort in ("method", "staticmethod", "value") or (
            parts and isinstance(parts[0].shape, Static)
        ):
            return parts[0]
    raise Unsupported(f"the attribute `{name}` of the class `{kind.__name__}`")


@protocol.get_attribute.register(*INSTANCES)
def _of_instance(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue | None:
    if not (kind := _user_class(value)):
        return None
    _unhooked(ctx, kind, "__getattribute__")
    sort, parts = _member(ctx, kind, name)
    if name == "__class__" and classes.member(kind, name) is classes.member(object, name):
        return AbstractValue(Static(kind))
    if sort == "property":
        return ctx.call(parts[0], value)
    if sort == "field" and isinstance(value.shape, Tuple):
        return abstract.parts(value)[int(classes.member(kind, name).__reduce__()[1][0])]
    if sort in ("overriding", "field"):
        raise Unsupported(f"the descriptor `{name}` of {value.shape.describe()}")

    def inherited() -> AbstractValue:
        if sort in ("method", "classmethod"):
            return _method(parts[0], value if sort == "method" else AbstractValue(Static(kind)))
        if sort in ("staticmethod", "value"):
            return parts[0]
        if sort == "descriptor" and isinstance(parts[0].shape, Static):
            return _method(parts[0], value)
        if sort == "nothing" and (hook := special(ctx, value, "__getattr__")):
            return ctx.call(hook, abstract.literal(name))
        raise Raises

    own = _own(ctx, value, name)
    if NOTHING not in abstract.options(own.shape):
        return own
    (found,) = ctx.paths.switch(
        abstract.cases(own), lambda x: [inherited() if x.shape == NOTHING else x]
    )
    return found


def _own(ctx: Specialiser, value: AbstractValue, name: str) -> AbstractValue:
    match value.shape:
        case Packed():
            return packed.get(ctx, value, Slot(By.ATTRIBUTE, name))
        case Instance(alloc_site):
            if (
                not ctx.is_fresh(alloc_site)
                or ("attribute", alloc_site, name) in ctx.changed.keys() - ctx.paths.state.keys()
            ):
                raise Unsupported("an attribute that `__init__` sets on some paths only")
            return ctx.paths.state.get(("attribute", alloc_site, name), AbstractValue(NOTHING))
        case Tuple(kind=kind, names=None) if kind.__dictoffset__:
            if classes.member(kind, name) is UNBOUND:
                raise Unsupported(f"the attribute `{name}` of {value.shape.describe()}")
        case Tuple(names=names) if names and name in names:
            return abstract.parts(value)[names.index(name)]
    return AbstractValue(NOTHING)


@protocol.set_attribute.register(*INSTANCES)
def _put(
    ctx: Specialiser, value: AbstractValue, name: str, item: AbstractValue
) -> AbstractValue | None:
    if hook := special(ctx, value, "__setattr__"):
        ctx.call(hook, abstract.literal(name), item)
        return NONE
    if not (kind := _user_class(value)):
        return None
    _unhooked(ctx, kind, "__setattr__")
    return _set(ctx, value, abstract.literal(name), item)


@lowering(object.__setattr__)
def _set(
    ctx: Specialiser, value: AbstractValue, attribute: AbstractValue, item: AbstractValue, /
) -> AbstractValue:
    if not (kind := _user_class(value)) or type(name := static(attribute)) is not str:
        raise Unsupported(f"an assignment to an attribute of {value.shape.describe()}")
    (sort, parts), slot = _member(ctx, kind, name), Slot(By.ATTRIBUTE, name)
    if sort == "property":
        ctx.call(parts[1], value, item)
        return NONE
    if isinstance(value.shape, Tuple) and value.shape.names is not None:
        ctx.assumptions.need(("assigned", kind))
    has_room = kind.__dictoffset__ or type(classes.member(kind, name)) is MemberDescriptorType
    if sort in ("overriding", "field") or not has_room or isinstance(value.shape, Tuple):
        raise Unsupported(f"an assignment to `{name}` of {value.shape.describe()}")
    if isinstance(value.shape, Instance):
        key = "attribute", (alloc_site := value.shape.alloc_site), name
        if not (
            ctx.is_fresh(alloc_site)
            and (key in ctx.paths.state or ctx.is_fresh(("initialising", alloc_site)))
        ):
            raise Unsupported("an attribute that an instance gets after its `__init__`")
        ctx.paths.state[key] = item
        ctx.changed[key] = ctx.now()
    else:
        emission.assign(ctx, value, slot, None, item)
    return NONE


@lowering(tuple.__new__)
def _new_tuple(ctx: Specialiser, kind: AbstractValue, items: AbstractValue, /) -> AbstractValue:
    if not (abstract.is_tuple(items.shape) and classes.is_named_tuple(static(kind))):
        raise Unsupported("a subclass of tuple")
    return abstract.compound(Tuple, abstract.parts(items), static(kind))


def construct(
    ctx: Specialiser,
    kind: type,
    arguments: Sequence[AbstractValue],
    keywords: dict[str, AbstractValue],
) -> AbstractValue:
    """It is then a value, as a tuple is, unless some instance of its class is assigned to."""
    owner, member = AbstractValue(Static(kind)), classes.member
    plain = member(type(kind), "__call__") is member(type, "__call__")
    plain &= member(kind, "__del__") is UNBOUND and not getattr(kind, "__abstractmethods__", ())
    if (
        plain
        and classes.is_named_tuple(kind)
        and member(kind, "__init__") is member(object, "__init__")
    ):
        return ctx.call(_member(ctx, kind, "__new__")[1][0], owner, *arguments, **keywords)
    plain &= classes.is_written_in_python(kind) and member(kind, "__new__") is member(
        object, "__new__"
    )
    ctx.renew(("initialising", alloc_site := ctx.alloc_site()))
    if not plain or not (
        initialise := special(ctx, AbstractValue(Instance(alloc_site, kind)), "__init__")
    ):
        raise Unsupported(f"a call to `{kind.__name__}`")
    if ctx.call(initialise, *arguments, **keywords) != NONE:
        raise Raises
    keys = (
        key
        for key in ctx.changed
        if isinstance(key, tuple) and key[:2] == ("attribute", alloc_site)
    )
    names = tuple(key[2] for key in keys)
    if ("assigned", kind) in ctx.assumptions:
        ctx.mark_escaped(("initialising", alloc_site))
        return AbstractValue(Instance(alloc_site, kind))
    values = [_own(ctx, AbstractValue(Instance(alloc_site, kind)), name) for name in names]
    for name in names:
        del ctx.paths.state["attribute", alloc_site, name]
    ctx.mark_escaped(alloc_site)
    made, identity = abstract.compound(Tuple, values, kind, None, names), ctx.alloc_site()
    if ctx.instances.get(made, identity).origin != identity.origin:  # the two cannot be told apart
        ctx.mark_escaped(identity)
    ctx.instances[made] = identity
    return made
