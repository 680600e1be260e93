"""A checkout of NPBench: its programs, their inputs, and the versions that it has of each."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import liftgpu

NUMPY = "numpy"
DEVICES = "auto", "cpu", "opencl", "cuda"
PORTS = "numba_n", "numba_np", "numba_npr", "cupy", "jax"  # as they end the names of its files
_TOLERANCE = 1e-5  # of the norm of the difference, which is the suite's own rule


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("bench_info/*.json"))


@dataclass(frozen=True)
class Version:
    """One way to run a program, from host arrays to host arrays."""

    function: Any
    outputs: Sequence[int]  # the positions of the arguments that it is to change
    upload: Callable[[Any], Any] = np.asarray
    download: Callable[[Any], Any] = np.asarray

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        given = [self.upload(x) if isinstance(x, np.ndarray) else x for x in arguments]
        result = self.function(*given)
        returned = result if isinstance(result, tuple) else () if result is None else (result,)
        return [self.download(x) for x in (*returned, *(given[k] for k in self.outputs))]


class Program:
    def __init__(self, folder: Path, name: str) -> None:
        sys.path.insert(0, str(folder))
        text = (folder / "bench_info" / f"{name}.json").read_text("utf-8")
        self._info = info = json.loads(text)["benchmark"]
        parts = "npbench", "benchmarks", *info["relative_path"].split("/"), info["module_name"]
        self._module = ".".join(parts)

    def arguments(self, size: str) -> list[Any]:
        known = dict(self._info["parameters"][size])
        if setup := self._info.get("init"):
            make = getattr(importlib.import_module(self._module), setup["func_name"])
            made, names = make(*map(known.get, setup["input_args"])), setup["output_args"]
            known |= zip(names, made if names[1:] else [made], strict=True)
        return [known[name] for name in self._info["input_args"]]

    def version(self, name: str) -> Version:
        """Raises `ModuleNotFoundError` if the suite has no such port."""
        info, file = self._info, f"{self._module}_{name if name in PORTS else NUMPY}"
        function = getattr(importlib.import_module(file), info["func_name"])
        outputs = [k for k, x in enumerate(info["input_args"]) if x in info["output_args"]]
        if name in DEVICES:
            return Version(liftgpu.parallel_loop(device=name)(function), outputs)
        if name == "cupy":
            cupy = importlib.import_module("cupy")
            return Version(function, outputs, cupy.asarray, cupy.asnumpy)
        if name == "jax":  # whose ports change nothing, and return what they would have changed
            jax = importlib.import_module("jax")
            jax.config.update("jax_enable_x64", True)
            return Version(function, (), jax.numpy.asarray)
        return Version(function, outputs)


def agree(expected: Sequence[Any], actual: Sequence[Any]) -> bool:
    return len(expected) == len(actual) and all(map(_is_close, expected, actual))


def _is_close(expected: Any, actual: Any) -> bool:
    if expected.shape != actual.shape:
        return False
    if np.array_equal(expected, actual):
        return True
    is_finite = np.isfinite(expected)
    if not np.array_equal(expected[~is_finite], actual[~is_finite], equal_nan=True):
        return False
    ours, theirs = actual[is_finite] * 1.0, expected[is_finite] * 1.0
    return bool(np.linalg.norm(ours - theirs) <= _TOLERANCE * np.linalg.norm(theirs))
