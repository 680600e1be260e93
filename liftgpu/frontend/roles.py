"""Which loops are over `liftgpu.groups` or `liftgpu.items`, before any of them runs.

Both give plain ranges, so the guard cannot tell from the iterator. A wrong guess would only mark a
loop, and every mark is checked.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.frontend.instructions import Do, Instruction

_NAMES = ("groups", "items")
_HOME = "liftgpu.passes.workgroups"
_UNKNOWN = object()


def roles(graph: Graph, function: FunctionType) -> dict[int, str]:
    """By site: the name of the function whose call stands between `in` and the colon."""
    forward = ((s, n) for n, node in enumerate(graph.nodes) for s in node.successors if s > n)
    before = dict(forward)
    found = ((x.site, _role(graph, before, x, function)) for x in graph.loops if x.is_for)
    return {site: role for site, role in found if role}


def _role(graph: Graph, before: Mapping[int, int], loop: SourceLoop, function: FunctionType) -> str:
    do, count, _ = graph.nodes[call := loop.header - 1].instruction
    if do not in (Do.CALL, Do.SPREAD) or not count:
        return ""
    for depth in (count, count + 1):  # the callee's place depends on the version
        if path := _path(graph, before, call, depth):
            return _named(path, function)
    return ""


def _path(graph: Graph, before: Mapping[int, int], at: int, depth: int) -> list[Instruction]:
    """The variable, and the attributes of it, that made an item of the stack. The top is 0."""
    while at in before:
        do, argument, _ = instruction = graph.nodes[at := before[at]].instruction
        if not (effect := _effect(instruction)):
            break
        pops, pushes = effect
        if depth >= pushes:
            depth += pops - pushes
        elif do in (Do.GLOBAL, Do.LOAD):
            return [instruction]
        elif do is Do.APPLY and argument.kind == "py.attribute":
            return (owner := _path(graph, before, at, 0)) and [*owner, instruction]
        else:
            break
    return []


def _effect(instruction: Instruction) -> tuple[int, int] | None:
    """How many items it takes from the stack, and how many it leaves."""
    match instruction:
        case Do.CONST | Do.LOAD | Do.GLOBAL | Do.COPY, _, _:
            return 0, 1
        case Do.STORE | Do.POP | Do.KEYWORDS | Do.BRANCH, _, _:
            return 1, 0
        case Do.APPLY, apply, _:
            return apply.operands, apply.results
        case Do.CALL | Do.SPREAD, count, _:
            return count + 2, 1
        case Do.JUMP, _, _:
            return 0, 0
    return None


def _named(path: list[Instruction], function: FunctionType) -> str:
    (do, name, _), *attributes = path
    value = _variable(function, name, do is Do.GLOBAL)
    for name in (x.argument.attribute for x in attributes):
        if value is not _UNKNOWN:
            value = vars(value).get(name) if type(value) is ModuleType else None
    if value is _UNKNOWN:  # as after an import within the function
        return name if name in _NAMES else ""
    return value.__name__ if type(value) is FunctionType and value.__module__ == _HOME else ""


def _variable(function: FunctionType, name: str, is_global: bool) -> Any:
    if is_global:
        return dict.get(function.__globals__, name, _UNKNOWN)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    with contextlib.suppress(KeyError, ValueError):
        return cells[name].cell_contents
    return _UNKNOWN
