"""Nested functions that call themselves.

A lifted closure takes the values of its cells, but such a function's own name is bound only after
it has been made. So that cell gets the function's code, which stands for the function itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import CodeType

from liftgpu.frontend.decode import Node
from liftgpu.frontend.instructions import Do


def with_own_cells(nodes: Sequence[Node]) -> list[Node]:
    """Return a block's nodes, with a constant for the load of each such cell."""
    result = list(nodes)
    for made, node in enumerate(nodes):
        if _applies(node, "py.function") and (load := _own_cell(nodes, made)) is not None:
            result[load] = replace(nodes[load], instruction=nodes[made - 1].instruction)
    return result


def _own_cell(nodes: Sequence[Node], made: int) -> int | None:
    """Find the load of the name under which a new function is stored at once.

    The loads of its cells, their tuple and its code come just before it is made.
    """
    store = next((x for x in nodes[made + 1 :] if not _applies(x, "py.define")), None)
    code = nodes[made - 1].instruction.argument
    if not (made and store and store.instruction.do is Do.STORE and type(code) is CodeType):
        return None
    name, cells = store.instruction.argument, code.co_freevars
    if name not in cells:
        return None
    load = made - 2 - len(cells) + cells.index(name)
    return load if load >= 0 and nodes[load].instruction[:2] == (Do.LOAD, name) else None


def _applies(node: Node, kind: str) -> bool:
    return node.instruction.do is Do.APPLY and node.instruction.argument.kind == kind
