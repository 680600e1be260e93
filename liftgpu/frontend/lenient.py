"""A reading of bytecode that goes on past sets, dicts and formatted strings.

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

_SET, _DICT, _TEXT = "a set", "a dict", "a formatted string"
_HAS_FORMAT = 4  # the flag of `FORMAT_VALUE` that says that it pops one


def _unsupported(what: str, popped: Callable[[Any], int], pushed: int = 1) -> Decoder:
    return lambda argument: [apply("unsupported", popped(argument), pushed, what)]


_DECODERS = {
    "BUILD_SET": _unsupported(_SET, lambda count: count),
    "SET_ADD": _unsupported(_SET, lambda _: 1, 0),
    "SET_UPDATE": _unsupported(_SET, lambda _: 1, 0),
    "BUILD_MAP": _unsupported(_DICT, lambda count: 2 * count),
    "BUILD_CONST_KEY_MAP": _unsupported(_DICT, lambda count: count + 1),
    "MAP_ADD": _unsupported(_DICT, lambda _: 2, 0),
    "DICT_UPDATE": _unsupported(_DICT, lambda _: 1, 0),
    "DICT_MERGE": _unsupported(_DICT, lambda _: 1, 0),
    "FORMAT_VALUE": _unsupported(_TEXT, lambda flags: 2 if flags & _HAS_FORMAT else 1),
    "FORMAT_SIMPLE": _unsupported(_TEXT, lambda _: 1),
    "FORMAT_WITH_SPEC": _unsupported(_TEXT, lambda _: 2),
    "CONVERT_VALUE": _unsupported(_TEXT, lambda _: 1),
    "BUILD_STRING": _unsupported(_TEXT, lambda count: count),
    "DELETE_SUBSCR": _unsupported("`del`", lambda _: 2, 0),
    "DELETE_ATTR": _unsupported("`del`", lambda _: 1, 0),
}


def lenient(version: Version) -> Version:
    return replace(version, decoders={**version.decoders, **_DECODERS})
