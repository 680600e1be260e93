"""Finding the calls that may stand for loops, and what their diversions cost."""

import gc
import pickle
import weakref

import cloudpickle
import numpy as np
import pytest

from liftgpu import explain, parallel_loop
from liftgpu.decorated.function import decorated
from liftgpu.implicit import finding
from liftgpu.implicit.chunks import Chunks
from tests.support.harness import define, python
from tests.support.implicit import offloaded, report_of
from tests.support.interpreted import interpreting

pytestmark = pytest.mark.bytecode


@pytest.mark.parametrize(
    ("expression", "count"),
    [
        ("sum(x for x in a)", 1),
        ("all(x for x in a)", 1),
        ("max(a if b else b or a, key=abs)", 1),
        ("max(b, sum(x for x in a))", 2),
        ("np.fromiter(map(abs, a), int)", 1),
        ("max(a, b) + len(x for x in a)", 0),
        ("sum(a)", 0),
        ("(x for x in sum)", 0),
    ],
)
def test_places(expression, count):
    function = define(f"def f(a, b):\n    return {expression}", np=np)
    assert len(finding.places(function.__code__, function.__globals__)) == count


def test_a_loop_around_the_call_is_still_lifted():
    def f(out):
        for i in range(len(out)):
            out[i] = sum(j * i for j in range(9)) + np.fromiter((j for j in (1, 2)), int)[1]

    with interpreting():
        assert offloaded(f, (np.zeros(50),)).variable == "i"


def test_a_call_in_a_loop_that_cpython_runs():
    def f(sizes):
        return [hash(sum(i % 7 for i in range(n))) for n in sizes]

    with interpreting():
        loops = {x.variable: x for x in report_of(f, ([300, 400],)).loops}
    assert (loops["n"].device, loops["sum"].device, loops["sum"].launches) == ("python", "cpu", 2)


def test_a_diversion_is_switched_off_by_other_callees():
    function = define(
        "def f(a):\n    for _ in range(40):\n        sum(x for x in a)", sum=lambda items: 0
    )
    lifted = parallel_loop(function)
    (site,) = decorated(lifted)._calls.sites
    assert site.diversion
    lifted([1, 2])
    assert not site.diversion


def test_a_rehearsal_asks_the_compiler():
    lifted = parallel_loop(define("def f(n):\n    return sum(i * 7 for i in range(n))"))
    assert "* 7" in lifted.kernel_source("cuda", 500)
    (loop,) = explain(lifted, 500).loops
    assert loop.variable == "sum"
    assert "cpu" in loop.predicted_seconds


def test_short_calls_load_no_compiler():
    source = """if True:
        import sys, liftgpu
        liftgpu.account.process.balance = -1000
        f = liftgpu.parallel_loop(lambda n: sum(i for i in range(n)))
        assert [f(100) for _ in range(40)] == [4950] * 40
        assert not {"numpy", "liftgpu.entry.instrumented"} & sys.modules.keys()
    """
    python("-c", source)


def test_a_function_is_pickled_and_collected():
    function = define("def f(n):\n    return sum(i for i in range(n))", __name__="__main__")
    lifted = parallel_loop(device="cpu")(function)
    copy = pickle.loads(cloudpickle.dumps(lifted))
    with interpreting():
        assert (lifted(300), copy(300)) == (44850, 44850)
    assert copy.last_report.loops[0].parallel
    alive = weakref.ref(decorated(lifted))
    del lifted
    gc.collect()
    assert not alive()


def test_chunks_ask_for_nothing_after_the_end():
    longer = iter(range(100))
    chunks, seen = Chunks(zip(longer, range(20))), []
    while not chunks.is_finished:
        seen += chunks.take(5)
        chunks.settle()
    assert (len(seen), next(longer)) == (20, 21)
