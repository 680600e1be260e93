"""A property for a plain function, whose class cannot be given one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self


class ComputedAttribute(str):
    """A key of an object's `__dict__`, whose value is worked out whenever it is looked up.

    A dict compares a key with the name that is asked for before it reads the key's value, so the
    comparison can first bring that value up to date.
    """

    _namespace: dict[str, Any]
    _compute: Callable[[], object]
    __hash__ = str.__hash__

    def __new__(cls, name: str, namespace: dict[str, Any], compute: Callable[[], object]) -> Self:
        key = super().__new__(cls, name)
        key._namespace, key._compute = namespace, compute
        namespace.pop(name, None)
        namespace[key] = None
        return key

    def __eq__(self, other: object) -> bool:
        if str.__eq__(self, other) is not True:
            return False
        self._namespace[self] = self._compute()  # no other thread can run from here to the read
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)
