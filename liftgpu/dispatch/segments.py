"""Guesses about runs of statements, which spare compiling those that could not gain."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from liftgpu.errors import Declined
from liftgpu.frontend import admission
from liftgpu.frontend.graph import Graph
from liftgpu.frontend.segments import Callee, Support
from liftgpu.packing import classes
from liftgpu.packing.standin import original_of
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.registry import LOWERINGS
from liftgpu.specialise.host.libraries import is_offered
from liftgpu.specialise.libraries import is_borrowed

_DEEPEST_HELPER = 2  # that is read


def can_call(function: FunctionType, callee: Callee, callers: Sequence[CodeType] = ()) -> bool:
    """Whether a host program is likely to support this call that the function makes."""
    root, *attributes = callee.path
    namespace = function.__globals__
    if callee.is_global and root not in namespace and root not in vars(builtins):
        return True  # until typing sees what it has come to be
    value = dict.get(namespace, root, vars(builtins).get(root)) if callee.is_global else None
    while attributes and type(value) is ModuleType:
        value = vars(value).get(attributes.pop(0))
        if value is None:  # as a part of NumPy is, until it is first used
            return attributes[:1] != [] and dict.get(namespace, root) is np
    if len(attributes) == 1 and classes.is_written_in_python(type(value)):
        value = classes.member(type(value), attributes.pop())
    if attributes:
        is_own = (root,) == function.__code__.co_varnames[:1] and root == "self"
        is_own &= len(attributes) == 1
        owner = np.ufunc if type(value) is np.ufunc else np.ndarray
        return is_own or attributes[-1] in vars(owner) or attributes[-1] == "type"
    if type(value := original_of(value)) is FunctionType and not is_borrowed(value, namespace):
        return _can_inline(value, (*callers, function.__code__))
    kind = value if isinstance(value, type) else type(value)
    if kind is partial or classes.is_named_tuple(kind) or _is_own_class(kind, namespace):
        return True
    return value is None or is_known(value) or id(value) in LOWERINGS or is_offered(value)


def _is_own_class(kind: type, namespace: dict[str, Any]) -> bool:
    init = classes.member(kind, "__init__")
    is_installed = type(init) is FunctionType and is_borrowed(init, namespace)
    return classes.is_written_in_python(kind) and not is_installed


def _can_inline(helper: FunctionType, callers: Sequence[CodeType]) -> bool:
    """Not if it recurses, or if it has an unsupported call on every path."""
    code = helper.__code__
    if code in callers or (code.co_name in code.co_names and _is_named_so(helper)):
        return False
    if callers[_DEEPEST_HELPER:]:
        return True
    try:
        graph = Graph(code, admission.version_for(code))
    except Declined:
        return False
    # Nothing is known yet of what it is given, and so of the methods of that.
    support = Support(lambda x: not x.is_global or can_call(helper, x, callers))
    return not graph.is_interrupted(support)


def _is_named_so(helper: FunctionType) -> bool:
    return original_of(dict.get(helper.__globals__, helper.__code__.co_name)) is helper
