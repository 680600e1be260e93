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
from liftgpu.specialise.core import shapes
from liftgpu.specialise.core.functions import RULES
from liftgpu.specialise.core.library import ATTRIBUTES, METHODS
from liftgpu.specialise.core.registry import IDIOMS, idiom
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.shapes import (
    NOTHING,
    Instance,
    Object,
    Packed,
    Static,
    Tuple,
    describe,
)
from liftgpu.specialise.core.signature import FRAME, read_attribute
from liftgpu.specialise.core.walk import NONE, Walk, static
from liftgpu.specialise.library import (
    array_functions,
    arrays,
    emission,
    iteration,
    packed,
    records,
    strides,
    views,
)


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


def _member(m: Walk, kind: type, name: str) -> tuple[str, list[Object]]:
    sort, *parts = shapes.parts(m.inputs.get(_read_member, FRAME, (kind, name), name))
    return static(sort), parts


def _unhooked(m: Walk, kind: type, hook: str) -> None:
    if static(m.inputs.get(_read_hook, FRAME, (kind, hook), hook)):
        raise Unsupported(f"an object whose class `{kind.__name__}` has its own `{hook}`")


def _method(function: Object, receiver: Object) -> Object:
    return shapes.compound(shapes.Method, [function, receiver])


def _user_class(value: Object) -> type | None:
    if isinstance(value.shape, Packed | Tuple | Instance):
        kind = value.shape.kind
        return kind if classes.is_written_in_python(kind) or classes.is_named_tuple(kind) else None
    return None


def special(m: Walk, value: Object, name: str) -> Object | None:
    """A method such as `__add__` that the value's class defines in Python, bound to it."""
    if kind := _user_class(value):
        sort, parts = _member(m, kind, name)
        if sort == "method":
            return _method(parts[0], value)
        if sort != "nothing" and not (parts and isinstance(parts[0].shape, Static)):
            raise Unsupported(f"`{name}` of {describe(value.shape)}")
    return None


def _is_field(value: Object, name: str) -> bool:
    hidden = hasattr(np.recarray, name) or hasattr(np.record, name)
    return isinstance(value.shape, shapes.Records) and value.shape.has_attributes and not hidden


def get(m: Walk, value: Object, name: str) -> Object:
    shape = value.shape
    if shapes.is_number(shape):
        if name in ATTRIBUTES:
            return m.objects.numeric(RULES[ATTRIBUTES[name]].lower, name, value)
        if name in METHODS:
            return _method(Object(Static(METHODS[name])), value)
    elif isinstance(shape, shapes.Module):
        if (found := m.inputs.get(read_attribute, shape.source, name, name)).shape != NOTHING:
            return found
    elif isinstance(shape, shapes.Records):
        if _is_field(value, name):
            return records.field(m, value, name)
        if name in ("shape", "size", "ndim"):
            return get(m, shapes.parts(value)[0], name)
    elif arrays.is_array(value) and (described := _of_array(m, value, name)):
        return described
    elif isinstance(shape, Static) and isinstance(shape.value, type):
        return _of_class(m, value, shape.value, name)
    elif kind := _user_class(value):
        return _of_instance(m, value, kind, name)
    kind = np.ndarray if arrays.is_array(value) else shapes.class_of(shape)
    if kind and id(function := classes.member(kind, name)) in IDIOMS:
        return _method(Object(Static(function)), value)
    raise Unsupported(f"the attribute `{name}` of {describe(shape)}")


def _of_array(m: Walk, value: Object, name: str) -> Object | None:
    match name:
        case "shape":
            return shapes.pack(
                [shapes.whole_number(views.length(m, n)) for n in arrays.extents(value)]
            )
        case "ndim":
            return shapes.literal(len(arrays.extents(value)))
        case "size":
            return shapes.whole_number(array_functions.size(m, value))
        case "dtype":
            strides.require_plain(m, value, inherits_class=False)
            return Object(shapes.DType(arrays.kind_of(m, value)))
        case "T":
            return array_functions.transpose(m, value)
        case "real" | "imag":
            return array_functions.part(m, value, name)
        case "flat":
            return iteration.stream(m, np.flatiter, value)
    return None


def _of_class(m: Walk, owner: Object, kind: type, name: str) -> Object:
    sort, parts = _member(m, kind, name)
    if classes.member(type(kind), name) is UNBOUND or kind is object:
        if sort == "classmethod":
            return _method(parts[0], owner)
        if sort in ("method", "staticmethod", "value") or (
            parts and isinstance(parts[0].shape, Static)
        ):
            return parts[0]
    raise Unsupported(f"the attribute `{name}` of the class `{kind.__name__}`")


def _of_instance(m: Walk, value: Object, kind: type, name: str) -> Object:
    _unhooked(m, kind, "__getattribute__")
    sort, parts = _member(m, kind, name)
    if name == "__class__" and classes.member(kind, name) is classes.member(object, name):
        return Object(Static(kind))
    if sort == "property":
        return m.call(parts[0], value)
    if sort == "field" and isinstance(value.shape, Tuple):
        return shapes.parts(value)[int(classes.member(kind, name).__reduce__()[1][0])]
    if sort in ("overriding", "field"):
        raise Unsupported(f"the descriptor `{name}` of {describe(value.shape)}")

    def inherited() -> Object:
        if sort in ("method", "classmethod"):
            return _method(parts[0], value if sort == "method" else Object(Static(kind)))
        if sort in ("staticmethod", "value"):
            return parts[0]
        if sort == "descriptor" and isinstance(parts[0].shape, Static):
            return _method(parts[0], value)
        if sort == "nothing" and (hook := special(m, value, "__getattr__")):
            return m.call(hook, shapes.literal(name))
        raise Raises

    own = _own(m, value, name)
    if NOTHING not in shapes.options(own.shape):
        return own
    (found,) = m.paths.switch(
        shapes.cases(own), lambda x: [inherited() if x.shape == NOTHING else x]
    )
    return found


def _own(m: Walk, value: Object, name: str) -> Object:
    match value.shape:
        case Packed():
            return packed.get(m, value, Slot(By.ATTRIBUTE, name))
        case Instance(birth):
            if (
                not m.is_fresh(birth)
                or ("attribute", birth, name) in m.changed.keys() - m.paths.state.keys()
            ):
                raise Unsupported("an attribute that `__init__` sets on some paths only")
            return m.paths.state.get(("attribute", birth, name), Object(NOTHING))
        case Tuple(kind=kind, names=None) if kind.__dictoffset__:
            if classes.member(kind, name) is UNBOUND:
                raise Unsupported(f"the attribute `{name}` of {describe(value.shape)}")
        case Tuple(names=names) if names and name in names:
            return shapes.parts(value)[names.index(name)]
    return Object(NOTHING)


def put(m: Walk, item: Object, value: Object, name: str) -> None:
    if _is_field(value, name):
        m.operate("setitem", item, value, shapes.literal(name))
    elif hook := special(m, value, "__setattr__"):
        m.call(hook, shapes.literal(name), item)
    elif kind := _user_class(value):
        _unhooked(m, kind, "__setattr__")
        _set(m, value, shapes.literal(name), item)
    else:
        raise Unsupported(f"an assignment to an attribute of {describe(value.shape)}")


@idiom(object.__setattr__)
def _set(m: Walk, value: Object, attribute: Object, item: Object, /) -> Object:
    if not (kind := _user_class(value)) or type(name := static(attribute)) is not str:
        raise Unsupported(f"an assignment to an attribute of {describe(value.shape)}")
    (sort, parts), slot = _member(m, kind, name), Slot(By.ATTRIBUTE, name)
    if sort == "property":
        m.call(parts[1], value, item)
        return NONE
    if isinstance(value.shape, Tuple) and value.shape.names is not None:
        m.facts.need(("assigned", kind))
    has_room = kind.__dictoffset__ or type(classes.member(kind, name)) is MemberDescriptorType
    if sort in ("overriding", "field") or not has_room or isinstance(value.shape, Tuple):
        raise Unsupported(f"an assignment to `{name}` of {describe(value.shape)}")
    if isinstance(value.shape, Instance):
        key = "attribute", (birth := value.shape.birth), name
        if not (
            m.is_fresh(birth) and (key in m.paths.state or m.is_fresh(("initialising", birth)))
        ):
            raise Unsupported("an attribute that an instance gets after its `__init__`")
        m.paths.state[key] = item
        m.changed[key] = m.now()
    else:
        emission.assign(m, value, slot, None, item)
    return NONE


@idiom(tuple.__new__)
def _new_tuple(m: Walk, kind: Object, items: Object, /) -> Object:
    if not (shapes.is_tuple(items.shape) and classes.is_named_tuple(static(kind))):
        raise Unsupported("a subclass of tuple")
    return shapes.compound(Tuple, shapes.parts(items), static(kind))


def construct(
    m: Walk, kind: type, arguments: Sequence[Object], keywords: dict[str, Object]
) -> Object:
    """It is then a value, as a tuple is, unless some instance of its class is assigned to."""
    owner, member = Object(Static(kind)), classes.member
    plain = member(type(kind), "__call__") is member(type, "__call__")
    plain &= member(kind, "__del__") is UNBOUND and not getattr(kind, "__abstractmethods__", ())
    if (
        plain
        and classes.is_named_tuple(kind)
        and member(kind, "__init__") is member(object, "__init__")
    ):
        return m.call(_member(m, kind, "__new__")[1][0], owner, *arguments, **keywords)
    plain &= classes.is_written_in_python(kind) and member(kind, "__new__") is member(
        object, "__new__"
    )
    m.renew(("initialising", birth := m.birth()))
    if not plain or not (initialise := special(m, Object(Instance(birth, kind)), "__init__")):
        raise Unsupported(f"a call to `{kind.__name__}`")
    if m.call(initialise, *arguments, **keywords) != NONE:
        raise Raises
    keys = (key for key in m.changed if isinstance(key, tuple) and key[:2] == ("attribute", birth))
    names = tuple(key[2] for key in keys)
    if ("assigned", kind) in m.facts:
        m.spoil(("initialising", birth))
        return Object(Instance(birth, kind))
    values = [_own(m, Object(Instance(birth, kind)), name) for name in names]
    for name in names:
        del m.paths.state["attribute", birth, name]
    m.spoil(birth)
    made, identity = shapes.compound(Tuple, values, kind, None, names), m.birth()
    if m.instances.get(made, identity).origin != identity.origin:  # the two cannot be told apart
        m.spoil(identity)
    m.instances[made] = identity
    return made
