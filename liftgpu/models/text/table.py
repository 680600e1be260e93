"""What a model holds: code, and a table of the objects around it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from liftgpu.ir.core import Op
from liftgpu.models.text.literals import Reference


class Entry(NamedTuple):
    """An object. Each of its parts is a literal, a reference or a tuple of such."""

    kind: str
    parts: tuple[Any, ...] = ()
    named: tuple[tuple[str, Any], ...] = ()


# The classes of each kind's parts, or None if it takes any number of anything.
KINDS: dict[str, tuple[Any, ...] | None] = {
    "function": (int, Reference),  # its code and its globals
    "method": (Reference, object),
    "globals": (str | None,),  # the module whose variables they are
    "names": (),
    "cell": None,
    "module": (str,),
    "attribute": (Reference, str),
    "subscript": (Reference, object),
    "instance": (Reference,),  # of that class
    "record": None,  # a class of named tuples, and then the items
    "partial": None,
    "list": None,
    "dict": None,  # keys and values in turn
    "set": None,
    "bytearray": (bytes,),
    "range": (int, int, int),
    "dtype": (str,),
    "scalar": (str, str),  # a dtype, and the bytes in base 64
    "array": (str, tuple, str, bool, str),  # with a shape, an order and whether it is writeable
    "missing": (str,),  # the name of its class
}

WITH_NAMES = frozenset({"function", "globals", "names", "instance", "partial"})
FUNCTION_FIELDS = frozenset(
    {"cells", "defaults", "annotations", "attributes", "name", "qualname", "module", "doc"}
)

BARE_FUNCTION = (Entry("function", (0, Reference(1))), Entry("globals", (None,)))


@dataclass(frozen=True, eq=False)
class Contents:
    """The first code is the model's own. The first entry is its function, or a method of that."""

    codes: tuple[Op, ...]
    entries: tuple[Entry, ...] = BARE_FUNCTION
    live: Mapping[int, Any] = field(default_factory=dict)  # the objects themselves, where known
    filename: str = "<code model>"

    @property
    def function(self) -> Entry:
        first = self.entries[0]
        return self.entries[first.parts[0].number] if first.kind == "method" else first


def references(part: Any) -> Iterator[Reference]:
    if isinstance(part, Reference):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from references(item)
