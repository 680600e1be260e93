"""A kernel goes no deeper than CPython may, and a recursion that does not end can be stopped."""

import contextlib
import signal
import sys

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.specialise.recursion.depth import read_headroom
from tests.support.harness import compare, define, in_parallel, observe
from tests.support.interpreted import interpreting

CHAINS = {
    "direct": "def g(n): return g(n - 1) + 1 if n else 0",
    "tail": "def g(n): return g(n - 1) if n else 0",
    "mutual": "def g(n): return h(n) if n else 0\ndef h(n): return k(n)\ndef k(n): return g(n - 1)",
    "through_sum": "def g(n): return sum(g(k) for k in (n - 1,)) if n else 0",
    "nested": "def g(n, m=0): return g(n - 1, m + 1) if n else h(m)\n"
    "def h(m): return h(m - 1) if m else 0",
}


def loop(chain="direct"):
    return define(f"{CHAINS[chain]}\ndef f(a):\n for i in range(len(a)):\n  a[i] = g(int(a[i]))")


@contextlib.contextmanager
def limit(frames):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def least_too_deep(f):
    """By bisection, for a call from here."""
    low, high = 0, sys.getrecursionlimit()
    while low < high:
        middle = (low + high) // 2
        try:
            f(np.array([middle]))
            low = middle + 1
        except RecursionError:
            high = middle
    return low


@pytest.mark.bytecode
def test_the_headroom_follows_the_limit_and_the_depth():
    def deeper(frames):
        return deeper(frames - 1) if frames else read_headroom(None, None)

    here = deeper(0)
    assert 0 < here < sys.getrecursionlimit()
    assert deeper(100) == here - 100
    with limit(sys.getrecursionlimit() + 500):
        assert deeper(0) == here + 500


@pytest.mark.bytecode
@pytest.mark.parametrize("chain", CHAINS)
def test_too_deep_a_call_raises_in_its_iteration(chain):
    f = loop(chain)
    depths = np.array([3, 20, least_too_deep(f), 5])
    lifted = parallel_loop("i", device="cpu")(f)
    with interpreting():
        expected, actual = (observe(x, (depths.copy(),))[0] for x in (f, lifted))
    assert expected.error[0] is actual.error[0] is RecursionError
    assert np.array_equal(expected.arguments[0], actual.arguments[0])
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].replays) == ("cpu", 1)


def test_a_raised_limit_is_used_and_a_cached_launch_sees_it_fall():
    f, depths = loop(), np.array([5000, 1, 2])
    lifted = parallel_loop("i", device="cpu")(f)
    with limit(6000):
        compare(f, lifted, (depths,))
        assert lifted.last_report.loops[0].replays == 0
    with pytest.raises(RecursionError):
        lifted(depths)


def test_a_call_from_deep_down_has_less_room():
    lifted = parallel_loop("i", device="cpu")(loop())

    def descend(frames):
        return descend(frames - 1) if frames else lifted(np.array([600, 1]))

    descend(0)
    assert lifted.last_report.loops[0].replays == 0
    with pytest.raises(RecursionError):
        descend(500)


ENDLESS = """
def g(n): return g(n - 1) + g(n - 1) if n else 0
def f(a):
    for i in range(len(a)):
        a[i] = g(60 // int(a[i]))
"""


def test_an_iteration_that_cpython_never_reaches_need_not_end():
    in_parallel(define(ENDLESS), (np.array([60, 0, 1, 1]),), replays=1)


def test_a_handler_stops_a_recursion_that_would_take_years():
    def stop(*_):
        raise TimeoutError

    lifted = parallel_loop("i", device="cpu")(define(ENDLESS))
    lifted(np.array([60, 30]))
    before = signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeoutError):
            lifted(np.array([60, 1]))
    finally:
        signal.signal(signal.SIGALRM, before)
