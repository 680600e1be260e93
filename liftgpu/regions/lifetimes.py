"""Arrays that only the frame holds, which a region need not bring back and a loop may reuse."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinMethodType
from typing import Any

import numpy as np

from liftgpu.frontend.graph import Graph, SourceLoop


def private_arrays(variables: Mapping[str, Any]) -> set[int]:
    """The ids of the arrays that only the frame holds. `variables` is the one copy of its locals.

    Any other reference, a view's included, shows in the count. A probe with as many holders as an
    array in one variable has says how high the count is without any.
    """
    probe = np.empty(0)
    found = [x for x in (*variables.values(), probe) if type(x) is np.ndarray]
    names = Counter(map(id, found))
    # Each name is a reference from the frame, from `variables` and from `found`; the probe has two.
    spare = {id(x): sys.getrefcount(x) - 3 * names[id(x)] for x in found}
    sole = spare.pop(id(probe)) + 1
    owners = (x for x in found if x.flags.owndata and not weakref.getweakrefcount(x))
    return {id(x) for x in owners if spare.get(id(x)) == sole}


def private_variables(
    variables: Mapping[str, Any], graph: Graph, loop: SourceLoop
) -> frozenset[str]:
    """The carried variables through which alone their arrays can be reached at a loop's header."""
    names = [x for x in loop.carried if type(variables.get(x)) is np.ndarray]
    if not names:
        return frozenset()
    private, dead = private_arrays(variables), {*graph.code.co_varnames} - graph.live[loop.header]
    dead -= graph.cells
    holders = Counter(id(x) for name, x in variables.items() if name not in dead)
    return frozenset(
        x for x in names if id(variables[x]) in private and holders[id(variables[x])] == 1
    )


def held_by(values: Iterable[Any]) -> Iterator[int]:
    """The ids of the arrays that are among the values, or that those are views of."""
    for value in values:
        if isinstance(value, tuple):
            yield from held_by(tuple.__iter__(value))
        elif type(value) is slice:
            yield from held_by([value.start, value.stop, value.step])
        elif type(value) is np.ndarray:
            yield from (id(value), id(value.base))
        elif type(value) is BuiltinMethodType:
            yield from held_by([value.__self__])
