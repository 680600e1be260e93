"""How nested functions get the variables of the function around them.

A lifted closure takes the values of its variables, with two exceptions. A function's own name is
bound only after it has been made, so it gets its code, which stands for the function itself. And
a variable that a nested function assigns is a *cell* in the lifted code too:

    py.cell(value)              makes one
    py.contents(variable)       the value of a free variable, whether or not that is a cell
    py.assign(value, cell)      stores in one
"""

from __future__ import annotations

import dis
from collections.abc import Sequence
from types import CodeType

from liftgpu.frontend.decode import Node
from liftgpu.frontend.instructions import Do


def assigned_within(code: CodeType) -> set[str]:
    """Return the variables around its nested functions that those assign, by `nonlocal`."""
    found = set[str]()
    for inner in (x for x in code.co_consts if type(x) is CodeType and x.co_freevars):
        stored = {x.argval for x in dis.get_instructions(inner) if x.opname == "STORE_DEREF"}
        found |= (stored | assigned_within(inner)).intersection(inner.co_freevars)
    return found


def captures(nodes: Sequence[Node]) -> dict[int, CodeType | None]:
    """Find a block's loads for new closures. One that is of the closure itself has its code.

    They come before their tuple, the code, and the node that makes the function.
    """
    found: dict[int, CodeType | None] = {}
    for made, node in enumerate(nodes):
        code = nodes[made - 1].instruction.argument
        if not (_applies(node, "py.function") and type(code) is CodeType):
            continue
        use = next((x.instruction for x in nodes[made + 1 :] if not _applies(x, "py.define")), None)
        for k, name in enumerate(code.co_freevars, made - 2 - len(code.co_freevars)):
            if k >= 0 and nodes[k].instruction[:2] == (Do.LOAD, name):
                found[k] = code if use and use[:2] == (Do.STORE, name) else None
    return found


def _applies(node: Node, kind: str) -> bool:
    return node.instruction.do is Do.APPLY and node.instruction.argument.kind == kind
