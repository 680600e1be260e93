"""Write the list of all functions, methods and classes that kernels support, from their rules.

`make supported` runs this. It writes a module for the monitor, which must not load the compiler,
and a page for the manual. A name that this interpreter or its libraries lack is kept as it is.
"""

from __future__ import annotations

import importlib.util
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from liftgpu.implicit.registry import implicit_loop
from liftgpu.monitor.supported import SUPPORTED
from liftgpu.specialise import driver, extensions  # noqa: F401 (each registers rules)
from liftgpu.specialise.core.functions import is_known
from liftgpu.specialise.core.registry import GUARD_MAKERS, LOWERINGS
from liftgpu.specialise.core.signature import CONTAINERS

ROOT = Path(__file__).parents[1]
MODULES = (
    *("builtins", "array", "bisect", "cmath", "collections", "functools", "heapq", "itertools"),
    *("math", "operator", "random"),
    *("numpy", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.random"),
    *("pandas", "scipy.special", "scipy.stats", "scipy.stats._distn_infrastructure"),
    *("numba", "numba.core.registry"),
)

_MODULE = '''"""The names that kernels support, by the module or the class that has them.

A class has an entry if a kernel can use its instances, and is in its module's if one can make them.
`make supported` writes this file from the specialiser's rules.
"""

SUPPORTED = {{
{}}}
'''
_PAGE = """\
# Supported functions

These can be used within a compiled loop, though not always with every argument.
[Semantics](semantics.md#what-runs-in-a-kernel) has the syntax, the values and the attributes, and
[array programs](arrays.md) may call more of NumPy. `make supported` writes this page from the
compiler's own rules.

| Of | Supported |
| --- | --- |
{}"""


def is_supported(value: Any) -> bool:
    """Whether a kernel can call it or, if it is no function or class, use it."""
    if owner := _owner_of(value):  # as that of `random.gauss` is a hidden instance of `Random`
        return _is_method(type(owner), inspect.getattr_static(type(owner), value.__name__))
    is_lowered = id(value) in LOWERINGS or is_known(value)
    return is_lowered or bool(implicit_loop(value)) or _is_given_by_name(value)


def _owner_of(value: Any) -> object:
    owner = value.__self__ if inspect.isroutine(value) and hasattr(value, "__self__") else None
    return owner if type(owner) in GUARD_MAKERS else None


def _is_given_by_name(value: Any) -> bool:
    """Whether it is an object such as `scipy.stats.norm`, whose class has rules."""
    return type(value) in GUARD_MAKERS and not inspect.isroutine(value)


def _is_method(kind: type, member: Any) -> bool:
    """The methods of `Random` that are written in Python are inlined, if they only draw."""
    is_inlined = kind.__module__ == "random" and type(member) is FunctionType
    if is_inlined and not member.__name__.endswith(("seed", "state", "bytes")):
        return True
    return id(member) in LOWERINGS or bool(implicit_loop(member))


def _public(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, x) for name, x in sorted(namespace.items()) if not name.startswith("_"))


def _modules() -> list[ModuleType]:
    installed = (x for x in MODULES if importlib.util.find_spec(x.partition(".")[0]))
    modules = list(map(importlib.import_module, installed))
    extensions.load()
    return modules


def found() -> dict[str, list[str]]:
    """Return the supported names of each module, and of each class as `module:class`."""
    names: dict[str, list[str]] = {}
    listed: set[type] = set()
    for module in _modules():
        own = [(k, x) for k, x in _public(vars(module)) if _is_at_home(x, module)]
        if functions := [name for name, x in own if is_supported(x)]:
            names[module.__name__] = functions
        for kind in {x for _, x in own if isinstance(x, type)} - listed:
            members = {k: x for base in reversed(kind.__mro__) for k, x in vars(base).items()}
            methods = [k for k, x in _public(members) if _is_method(kind, x)]
            is_given = kind in GUARD_MAKERS or kind in CONTAINERS or kind is np.ufunc
            is_base = any(kind in x.__bases__ for x in GUARD_MAKERS)
            if is_given or (methods and (is_base or is_supported(kind))):
                listed.add(kind)
                names[f"{module.__name__}:{kind.__name__}"] = methods
    return names


def _is_at_home(value: Any, module: ModuleType) -> bool:
    """Whether it is not merely something that the module has imported from another package."""
    if "._" in module.__name__:  # which is private, and listed only for its own classes
        return getattr(value, "__module__", None) == module.__name__
    package = module.__name__.partition(".")[0]
    origin = getattr(value, "__module__", None) or package
    return origin.partition(".")[0].lstrip("_") == package


def _is_absent(owner: str, name: str) -> bool:
    module, _, kind = owner.partition(":")
    if not importlib.util.find_spec(module.partition(".")[0]):
        return True
    holder = importlib.import_module(module)
    if kind and not hasattr(holder, kind):
        return True
    return not hasattr(getattr(holder, kind) if kind else holder, name)


def merged() -> dict[str, list[str]]:
    names = found()
    for owner, text in SUPPORTED.items():
        kept = [name for name in text.split() if _is_absent(owner, name)]
        if kept or _is_absent(owner, "__doc__"):
            names[owner] = sorted([*names.get(owner, ()), *kept])
    owners = sorted(names, key=lambda x: (MODULES.index(x.partition(":")[0]), x))
    return {owner: names[owner] for owner in owners}


def as_module(names: Mapping[str, list[str]]) -> str:
    def entry(owner: str) -> str:
        if not names[owner]:
            return f'    "{owner}": "",\n'
        text = textwrap.indent(textwrap.fill(" ".join(names[owner]), 92), " " * 8)
        return f'    "{owner}": """\n{text}\n    """,\n'

    return _MODULE.format("".join(map(entry, names)))


def as_page(names: Mapping[str, list[str]]) -> str:
    def row(owner: str) -> str:
        title = owner.removeprefix("builtins:").replace(":", ".")
        listed = ", ".join(f"`{x}`" for x in names[owner])
        return f"| `{title}` | {listed or 'As a value'} |\n"

    return _PAGE.format("".join(map(row, names)))


if __name__ == "__main__":
    catalogue = merged()
    (ROOT / "liftgpu/monitor/supported.py").write_text(as_module(catalogue))
    (ROOT / "docs/supported.md").write_text(as_page(catalogue))
