"""The three kinds of C. Each is a header of types and macros, and the few facts below."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from importlib import resources


@dataclass(frozen=True)
class Dialect:
    name: str
    single: str  # the suffix of the math library's single-precision functions
    long: str  # the suffix of a 64-bit literal
    packed: bool = False  # the kernel is called with one array of all its arguments
    lanes: int = 256  # the most threads in a group
    shared_bytes: int = 16 << 10  # for a group's copies of the arrays that it updates


C = Dialect("c", single="f", long="LL", packed=True, lanes=1, shared_bytes=128 << 10)
CUDA = Dialect("cuda", single="f", long="LL")
OPENCL = Dialect("opencl", single="", long="L")

DIALECTS = {"cpu": C, "c": C, "cuda": CUDA, "opencl": OPENCL}


@functools.cache
def header(name: str) -> str:
    return (resources.files(__package__) / "include" / f"{name}.h").read_text("ascii")
