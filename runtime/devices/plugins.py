"""The names of devices, and the entry points through which other packages add some.

This imports little, since a name is checked when a function is decorated.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

GROUP = "liftgpu.devices"
NAME = "[a-z][a-z0-9_-]*"


class EntryPoint(NamedTuple):
    name: str
    target: str  # a function that finds the devices, as `module:function`
    package: str = "liftgpu"
    version: str = ""


# As entry points would have them. Reading those means opening every installed package.
BUILT_IN = {
    x: EntryPoint(x, f"liftgpu.runtime.devices.{x}:discover") for x in ("cpu", "cuda", "opencl")
}
_RESERVED = frozenset({*BUILT_IN, "auto", "python", "dask", "c", "spirv"})

_seen: list[EntryPoint] = []


def scan() -> list[EntryPoint]:
    """Find the entry points of other packages, without importing them."""
    global _seen
    _seen = sorted(_installed())
    return _seen


def _installed() -> Iterator[EntryPoint]:
    from importlib import metadata

    packages = set()
    for package in metadata.distributions():
        try:
            points = package.entry_points.select(group=GROUP)
            name = re.sub(r"[-_.]+", "-", package.name).lower() if points else ""
        except (OSError, TypeError, ValueError, KeyError):  # its metadata is damaged
            continue
        if name not in packages:  # the first on the path hides other copies
            packages.add(name)
            for point in points:
                yield EntryPoint(
                    point.name, point.value.partition("[")[0].strip(), name, package.version
                )


def is_allowed(name: str) -> bool:
    """Whether a device of another package may have this name."""
    return name not in _RESERVED and bool(re.fullmatch(NAME, name))


def entries(name: str) -> list[EntryPoint]:
    """Return all entry points that claim the name, even of a package installed since the scan."""
    if name in BUILT_IN:
        return [BUILT_IN[name]]
    if not is_allowed(name):
        return []
    return [x for x in _seen if x.name == name] or [x for x in scan() if x.name == name]


def names() -> list[str]:
    """Return the names of the devices that other packages add."""
    return list(dict.fromkeys(entry.name for entry in scan() if is_allowed(entry.name)))
