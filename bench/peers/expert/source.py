"""The expert's kernels as one text, and the constants in it that their launches depend on."""

from __future__ import annotations

import re
from pathlib import Path
from types import SimpleNamespace

_FILES = ("common.cuh", "maps.cu", "sums.cu", "products.cu", "stencils.cu")


def text() -> str:
    return "\n".join(Path(__file__).with_name(name).read_text() for name in _FILES)


def constants(source: str) -> SimpleNamespace:
    """Those at the top level that are given as numbers."""
    found = re.findall(r"^constexpr int (\w+) = (\d+);", source, re.MULTILINE)
    return SimpleNamespace(**{name: int(value) for name, value in found})
