"""What a class does with its instances' attributes, found without running any of its code."""

from __future__ import annotations

import collections
import dataclasses
import gc
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

from liftgpu.ir.types import UNBOUND

_HEAP_TYPE = 1 << 9
FIELD: Any = type(collections.namedtuple("Pair", "a b").a)  # type: ignore[attr-defined]
_KEPT_BY_NAMED_TUPLES = ("__getitem__", "__iter__", "__len__", "__contains__", "__eq__", "__lt__")


def member(kind: type, name: str) -> Any:
    """As the class or a base defines it, or else `UNBOUND`."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), UNBOUND)


def is_written_in_python(kind: type) -> bool:
    def plain(base: type) -> bool:
        made_in_c = isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        return base is SimpleNamespace or bool(base.__flags__ & _HEAP_TYPE and not made_in_c)

    return kind is not object and all(map(plain, kind.__mro__[:-1]))


def is_named_tuple(kind: type) -> bool:
    if not issubclass(kind, tuple) or type(member(kind, "_fields")) is not tuple:
        return False
    return all(member(kind, name) is member(tuple, name) for name in _KEPT_BY_NAMED_TUPLES)


def is_descriptor(value: Any, how: str = "__get__") -> bool:
    return member(type(value), how) is not UNBOUND


def always_has_own(kind: type, name: str) -> bool:
    """Whether `getattr` finds nothing but what the instance itself holds."""
    found, fields = member(kind, name), member(kind, "__dataclass_fields__")
    field = fields.get(name) if type(fields) is dict else None
    initialised = bool(field and field.init and field in dataclasses.fields(kind))
    plain = found is UNBOUND or type(found) is MemberDescriptorType
    hooked = member(kind, "__getattr__") is not UNBOUND or is_hooked(kind, "__getattribute__")
    return not hooked and (plain or (initialised and not is_descriptor(found)))


def is_hooked(kind: type, hook: str) -> bool:
    return all(member(kind, hook) is not member(x, hook) for x in (object, SimpleNamespace, tuple))


def own_attribute(kind: type, name: str) -> Callable[[Any], Any]:
    """From an instance to what it holds in a slot or its dictionary, or else `UNBOUND`."""
    if always_has_own(kind, name):
        return lambda value: getattr(value, name, UNBOUND)
    found = member(kind, name)

    def read(value: Any) -> Any:
        try:
            if type(found) is MemberDescriptorType:
                return found.__get__(value)
            if found is UNBOUND or type(found) is FunctionType or not is_descriptor(found):
                return _own_without_a_dict(value, name, found)
            return _in_dict(value, name)
        except (AttributeError, TypeError):
            return UNBOUND

    return read


def _own_without_a_dict(value: Any, name: str, inherited: Any) -> Any:
    """Asking for an instance's dict makes one, which slows its attributes down for good."""
    seen = object.__getattribute__(value, name)
    if type(inherited) is FunctionType:
        is_bound = type(seen) is MethodType and seen.__self__ is value
        return UNBOUND if is_bound and seen.__func__ is inherited else seen
    if seen is not inherited:
        return seen
    holds = (x is seen or (isinstance(x, dict) and name in x) for x in gc.get_referents(value))
    return _in_dict(value, name) if any(holds) else UNBOUND


def _in_dict(value: Any, name: str) -> Any:
    return dict.get(object.__getattribute__(value, "__dict__"), name, UNBOUND)
