"""What is told of a loop from its bytecode alone."""

import builtins
import gc
import math
import random
from collections import ChainMap

import numpy as np
import numpy.random  # which a loop that calls it will have loaded
import pytest

from liftgpu.monitor.likely_unsupported import NUMPY_FUNCTIONS, likely_unsupported
from liftgpu.monitor.outline import Outline
from liftgpu.specialise import calls, extensions
from tests.support.harness import define

pytestmark = pytest.mark.bytecode


def again(n):
    return n and again(n - 1)


def guess(statement):
    outline = Outline(define(f"def f():\n for i in range(9):\n  {statement}").__code__)
    names = ChainMap(
        {"a": np.ones(3), "big": np.ones(9000), "d": {}, "math": math, "random": random},
        globals(),
        vars(builtins),
    )
    (head,) = outline.loops
    return likely_unsupported(outline.body(head), names)


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("x = np.polyfit(a, a, 1)", "`np.polyfit`"),
        ("x = np.linalg.solve(a, a)", "`np.linalg.solve`"),
        ("x = np.union1d([a, a])", "`np.union1d`"),
        ("x = random.random()", "`random.random`"),
        ("d[i] = str(i)", "`str` and the dict `d`"),
        ("x = again(i)", "the recursion in `again`"),
    ],
)
def test_what_a_kernel_lacks_is_named(statement, named):
    assert guess(statement) == f"It uses {named}, which a kernel is unlikely to support."


def test_beside_a_large_array_numpys_functions_may_be_an_array_programs():
    assert not guess("x = np.linalg.solve(np.union1d(a, big), a)")
    assert "`np.random.rand`" in guess("x = big + np.random.rand(9000)")


def test_what_it_has_is_not():
    assert not guess("x = np.linalg.norm(np.zeros(3) + np.sqrt(a)) + np.sum(a) + np.float32(i)")
    assert not guess("x = math.sin(a.mean()) + d['key']")
    assert not guess("if i < 0: raise ValueError(f'{i}')")


def test_the_list_of_numpys_functions_is_the_compilers():
    extensions.load()
    values = [*vars(np).values(), *vars(np.linalg).values()]
    functions = (x for x in values if callable(x) and not isinstance(x, np.ufunc | type))
    known = {x.__name__ for x in functions if id(x) in calls.LOWERINGS or calls.is_known(x)}
    assert known == set(NUMPY_FUNCTIONS.split())


def test_an_instance_is_read_without_making_its_dict():
    class Holder:
        def __init__(self):
            self.seen = set()

    outline = Outline(define("def f(x):\n for i in range(9): x.seen.add(i)").__code__)
    holder, (head,) = Holder(), outline.loops
    assert "the set `x.seen`" in likely_unsupported(outline.body(head), {"x": holder})
    assert dict not in map(type, gc.get_referents(holder))
