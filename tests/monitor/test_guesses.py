"""What is told of a loop from its bytecode alone."""

import builtins
import gc
import math
import random
from collections import ChainMap

import numpy as np
import numpy.random  # which a loop that calls it will have loaded
import pytest

from liftgpu.monitor.likely_unsupported import likely_unsupported
from liftgpu.monitor.outline import Outline
from tests.support.harness import define

pytestmark = pytest.mark.bytecode


def again(n):
    return n and again(n - 1)


def loud(n):
    print(n)


def guess(statement):
    outline = Outline(define(f"def f():\n for i in range(9):\n  {statement}").__code__)
    names = ChainMap(
        {"a": np.ones(3), "big": np.ones(9000), "d": {}, "chain": ChainMap()},
        {"math": math, "random": random, "rng": np.random.default_rng(), "word": "abc"},
        globals(),
        vars(builtins),
    )
    (head,) = outline.loops
    return likely_unsupported(outline.body(head), names)


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("x = np.linalg.svd(a)", "`np.linalg.svd`"),
        ("x = np.union1d([a, a])", "`np.union1d`"),
        ("x = random.getstate()", "`random.getstate`"),
        ("d[i] = repr(chain[i])", "`repr` and the ChainMap `chain`"),
        ("x = d.popitem()", "`d.popitem`"),
        ("x = loud(i)", "`print`"),
    ],
)
def test_what_a_kernel_lacks_is_named(statement, named):
    assert guess(statement) == f"It uses {named}, which a kernel is unlikely to support."


def test_beside_a_large_array_numpys_functions_may_be_an_array_programs():
    assert not guess("x = np.linalg.solve(np.union1d(a, big), a)")
    assert "`np.random.zipf`" in guess("x = big + np.random.zipf(2, 9000)")


def test_what_it_has_is_not():
    assert not guess("x = np.linalg.norm(np.zeros(3) + np.sqrt(a)) + np.sum(a) + np.float32(i)")
    assert not guess("x = math.sin(a.mean()) + d['key']")
    assert not guess("if i < 0: raise ValueError(f'{i}')")
    assert not guess("d[word[:i].lower()] = {again(i), d.get(i), isinstance(i, int)}")
    assert not guess("x = random.gauss(0, 1) + rng.normal() + np.random.rand()")


def test_an_instance_is_read_without_making_its_dict():
    class Holder:
        def __init__(self):
            self.seen = ChainMap()

    outline = Outline(define("def f(x):\n for i in range(9): x.seen.pop(i)").__code__)
    holder, (head,) = Holder(), outline.loops
    assert "the ChainMap `x.seen`" in likely_unsupported(outline.body(head), {"x": holder})
    assert dict not in map(type, gc.get_referents(holder))
