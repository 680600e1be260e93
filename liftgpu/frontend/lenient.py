"""A reading of bytecode that goes on past formatted strings and the like.

A path of the usual reading ends at each of those, so that a branch which is never taken may hold
them at no cost. Here each is a `py.unsupported`, so that what follows can be examined too. No
kernel is ever made from such a reading.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from liftgpu.frontend.instructions import apply
from liftgpu.frontend.versions.common import Decoder, Version

_TEXT = "a formatted string"
_HAS_FORMAT = 4  # the flag of `FORMAT_VALUE` that says that it pops one


def _unsupported(what: str, popped: Callable[[Any], int], pushed: int = 1) -> Decoder:
    return lambda argument: [apply("unsupported", popped(argument), pushed, what)]


_DECODERS = {
    "DICT_MERGE": _unsupported("`**` in a call", lambda _: 1, 0),
    "FORMAT_VALUE": _unsupported(_TEXT, lambda flags: 2 if flags & _HAS_FORMAT else 1),
    "FORMAT_SIMPLE": _unsupported(_TEXT, lambda _: 1),
    "FORMAT_WITH_SPEC": _unsupported(_TEXT, lambda _: 2),
    "CONVERT_VALUE": _unsupported(_TEXT, lambda _: 1),
    "BUILD_STRING": _unsupported(_TEXT, lambda count: count),
    "DELETE_ATTR": _unsupported("`del`", lambda _: 1, 0),
}


def lenient(version: Version) -> Version:
    return replace(version, decoders={**version.decoders, **_DECODERS})
