"""Guesses about runs of statements, which spare compiling those that could not gain."""

from __future__ import annotations

import builtins
import gc
import itertools
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from liftgpu.frontend.segments import Callee
from liftgpu.packing import classes
from liftgpu.packing.standin import original_of
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.registry import LOWERINGS
from liftgpu.specialise.host.libraries import is_offered
from liftgpu.specialise.libraries import is_borrowed

_LARGE = 1 << 11  # elements
_MOST_LOOKED_AT = 64  # items or attributes of one object


def can_call(function: FunctionType, callee: Callee) -> bool:
    """Whether a host program is likely to support this call that the function makes."""
    root, *attributes = callee.path
    namespace = function.__globals__
    value = dict.get(namespace, root, vars(builtins).get(root)) if callee.is_global else None
    while attributes and type(value) is ModuleType:
        value = vars(value).get(attributes.pop(0))
        if value is None:  # as a part of NumPy is, until it is first used
            return attributes[:1] != [] and dict.get(namespace, root) is np
    if attributes:
        is_own = (root,) == function.__code__.co_varnames[:1] and root == "self"
        is_own &= len(attributes) == 1
        owner = np.ufunc if type(value) is np.ufunc else np.ndarray
        return is_own or attributes[-1] in vars(owner)
    if type(value := original_of(value)) is FunctionType and not is_borrowed(value, namespace):
        return True
    return value is None or is_known(value) or id(value) in LOWERINGS or is_offered(value)


def has_large_arrays(values: Iterable[Any], depth: int = 2, least: int = 0) -> bool:
    """Whether any is among these values, or among their items and attributes."""
    for value in values:
        kind = type(value)
        if kind is np.ndarray and value.size >= max(least, _LARGE):
            return True
        if depth and has_large_arrays(_parts(value)[:_MOST_LOOKED_AT], depth - 1, least):
            return True
    return False


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (tuple, list) or classes.is_named_tuple(kind):
        return list(value[:_MOST_LOOKED_AT])
    if kind is dict:
        return list(itertools.islice(value.values(), _MOST_LOOKED_AT))
    return gc.get_referents(value) if classes.is_written_in_python(kind) else []
