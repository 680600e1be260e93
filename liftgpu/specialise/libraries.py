"""Telling the user's own functions from those of libraries, whose insides messages leave out."""

from __future__ import annotations

import functools
import os
import sysconfig
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any


@functools.cache
def _folders() -> tuple[str, ...]:
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    own = os.path.dirname(os.path.dirname(__file__))
    return (*(os.path.join(folder, "") for folder in (*installed, own)), "<frozen ")


def is_installed(code: CodeType) -> bool:
    return code.co_filename.startswith(_folders())


def is_borrowed(function: FunctionType, user: Mapping[str, Any]) -> bool:
    """Whether it is installed, and in another package than the code that has the globals `user`."""
    if not is_installed(function.__code__):
        return False
    return _package(function.__globals__) != _package(user)


def _package(namespace: Mapping[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]
