"""The options of `parallel_loop`, and the environment variables that bear on them."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from liftgpu.errors import DeviceError

FLOATS = ("exact", "close", "fast")  # strictest first

# `os.environ.get` raises and catches two exceptions for a name that is not set, which takes as
# long as all else that a short call does. This is the dict behind it, and a key of that dict.
ENVIRONMENT: Mapping[Any, Any] = getattr(os.environ, "_data", os.environ)
DEVICE_VARIABLE = (
    "LIFTGPU_DEVICE" if ENVIRONMENT is os.environ else os.environ.encodekey("LIFTGPU_DEVICE")
)


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    floats: str = "close"
    strict: bool = False
    assume_independent: bool = False
    tile: tuple[int, ...] = ()
    tuned: bool = True  # only calibration goes without, to measure what a small job gets

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", canonical(self.device))
        if self.floats not in FLOATS:
            raise ValueError(f"floats must be 'close', 'exact' or 'fast', not {self.floats!r}")


class Mark(NamedTuple):
    """One use of the decorator."""

    names: tuple[str, ...]  # none to try every loop
    options: Options

    @property
    def is_a_request(self) -> bool:
        """Whether it asks for something that has to be checked, however short the loops are."""
        options = self.options
        return bool(self.names or options.strict or options.tile) or options.device != "auto"


class Candidate(NamedTuple):
    """A loop that gets a dispatcher."""

    variable: str
    marked: bool  # by its variable, or else liftgpu is only trying it
    options: Options


def canonical(device: object) -> str:
    """Its name. That of several devices has `+` between theirs."""
    several = isinstance(device, list | tuple) and device
    names: Any = re.split(r" *[+,] *", device) if isinstance(device, str) else several or [device]
    for name in names:
        check_name(name)
    if len(names) > 1 and (odd := {"auto", "python", "dask"}.intersection(names)):
        raise DeviceError(f"{min(odd)!r} cannot be one of several devices.")
    if len({re.sub(":0+$|(?<=:)0+", "", name) for name in names}) < len(names):
        raise DeviceError(f"A device is named twice in {device!r}.")
    return "+".join(names)


def check_name(name: object) -> None:
    """Installed packages are looked through only for a name that is not built in."""
    text = name if isinstance(name, str) else ""
    if re.fullmatch(r"auto|python|cpu|dask|(opencl|cuda)(:[0-9]+)?", text):
        return
    from liftgpu.runtime.devices import plugins

    found = re.fullmatch(r"([^:]+)(:[0-9]+)?", text)
    if not (found and plugins.is_allowed(found[1]) and plugins.entries(found[1])):
        added = ", ".join(map(repr, plugins.names()))
        raise DeviceError(
            f"There is no device {name!r}. Use 'auto', 'python', 'dask', 'cpu', 'opencl' or "
            "'cuda', the last two with an optional index as in 'cuda:1'."
            + (f" Other packages add {added}." if added else "")
        )


def block_shape(tile: Any) -> tuple[int, ...]:
    """The decorator's `tile`, which is empty if it is not given."""
    if tile is None:
        return ()
    problem = f"tile must be one to three positive ints, as in (16, 16), not {tile!r}"
    try:
        shape = tuple(map(operator.index, tile if isinstance(tile, tuple | list) else [tile]))
    except TypeError:
        raise TypeError(problem) from None
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise ValueError(problem)
    return shape


def device_name(options: Options) -> str:
    if options.device != "auto" or not (chosen := os.environ.get("LIFTGPU_DEVICE", "").strip()):
        return options.device
    try:
        return canonical(chosen)
    except DeviceError as error:
        raise DeviceError(f"LIFTGPU_DEVICE is not valid. {error}") from None


def debugging() -> bool:
    return os.environ.get("LIFTGPU_DEBUG", "") not in ("", "0")
