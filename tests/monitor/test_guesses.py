"""What is told of a loop from its bytecode alone."""

import builtins
import gc
import math
import random
from collections import ChainMap
from itertools import count

import numpy as np
import numpy.random  # which a loop that calls it will have loaded
import pytest

from liftgpu.monitor.hot_loops import HotLoopDetector
from liftgpu.monitor.likely_unsupported import likely_unsupported
from liftgpu.monitor.outline import Outline
from tests.support.harness import define

pytestmark = pytest.mark.bytecode


def again(n):
    return n and again(n - 1)


def loud(n):
    print(n)


def guess(statement, **more):
    outline = Outline(define(f"def f():\n for i in range(9):\n  {statement}").__code__)
    names = ChainMap(
        {"a": np.ones(3), "big": np.ones(9000), "d": {}, "chain": ChainMap()},
        {"math": math, "random": random, "rng": np.random.default_rng(), "word": "abc"},
        more,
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


@pytest.mark.parametrize(("seconds", "is_named"), [(1e-5, True), (1e-2, False)])
def test_but_not_in_or_around_a_loop_whose_iterations_are_quick(seconds, is_named, monkeypatch):
    source = "def f():\n for i in range(9):\n  for j in range(9): np.unwrap(big[j:])"
    outline = Outline(define(source).__code__)
    detector, (outer, inner) = HotLoopDetector(outline), outline.loops
    monkeypatch.setattr("liftgpu.monitor.hot_loops.perf_counter", count(0, seconds).__next__)
    for _ in range(3):
        detector.begin_period(inner)
        detector.end_period(inner)
    guesses = [detector._guess(head, {"np": np, "big": np.ones(9000)}) for head in (outer, inner)]
    assert ["`np.unwrap`" in x for x in guesses] == [is_named] * 2


def test_scipys_distributions_are_judged_by_their_methods():
    stats = pytest.importorskip("scipy.stats")
    names = {"stats": stats, "frozen": stats.norm(1, 2), "cdf": stats.norm.cdf}
    assert not guess("x = stats.norm.pdf(i) + stats.poisson.sf(i, 2) + frozen.sf(cdf(i))", **names)
    assert "`stats.norm.fit`" in guess("x = stats.norm.fit(a)", **names)
    assert "`stats.gamma`" in guess("x = stats.gamma.pdf(i, 2)", **names)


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
