"""The loops by which a region copies and fills arrays. They are compiled like any others."""

from __future__ import annotations

import functools
from typing import Any

from liftgpu.compiler.pipeline import LoopCompiler
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph
from liftgpu.options import Candidate, Options


def copy1(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        target[i] = source[i]


def copy2(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[i, j]


def copy3(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            for k in range(target.shape[2]):
                target[i, j, k] = source[i, j, k]


def fill1(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        target[i] = source


def fill2(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source


def fill3(target: Any, source: Any) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            for k in range(target.shape[2]):
                target[i, j, k] = source


COPIES, FILLS = (copy1, copy2, copy3), (fill1, fill2, fill3)


@functools.cache
def compiler(function: Any) -> LoopCompiler:
    graph = Graph(function.__code__, versions.current())
    candidates = {loop.site: Candidate(loop.name, True, Options()) for loop in graph.loops}
    return LoopCompiler(graph.loops[0], candidates)
