"""A decorated function is a plain one, whatever code it has at the moment."""

import functools
import inspect
import pickle
import sys
import threading
import types

import cloudpickle
import numpy as np
import pytest

from liftgpu import LiftError, explain, parallel_loop
from tests.support.harness import compare, define, python, reals

pytestmark = pytest.mark.bytecode

SIGNATURES = [
    ("", "()"),
    ("a, b=2", "(1,)"),
    ("a, /, b, *, c=3, d", "(1, b=2, d=4)"),
    ("a, /, *rest, k=1, **more", "(1, 2, 3, a=4, k=5)"),
    ("*rest, **more", "(1, rest=2)"),
    ("a, b", "(1,)"),
    ("a, *, b", "(1, 2)"),
]


@pytest.mark.parametrize("device", ["auto", "python"])
@pytest.mark.parametrize("loop", ["pass", "for _ in range(2): first += 1"])
@pytest.mark.parametrize(("parameters", "arguments"), SIGNATURES)
def test_it_takes_the_same_arguments_and_shares_its_cells(parameters, arguments, loop, device):
    outer = define(f"""
        def f():
            second, first = 10, 20
            def inner({parameters}):
                nonlocal first
                {loop}
                return {{k: v for k, v in sorted(locals().items()) if k != "_"}}, first, second
            return inner
    """)
    lifted = parallel_loop(device=device)(outer())
    assert type(lifted) is types.FunctionType
    assert inspect.getfullargspec(lifted) == inspect.getfullargspec(lifted.__wrapped__)
    call, plain = eval(f"lambda f: f{arguments.replace(',)', ')')}"), outer()
    for _ in range(20):
        compare(lambda: call(plain), lambda: call(lifted), ())
    assert lifted.__closure__ == lifted.__wrapped__.__closure__


def depth(n):
    for _ in range(n):
        pass
    return len(inspect.stack(0))


def test_a_small_function_that_is_called_often_has_no_wrapper():
    lifted = parallel_loop(define("def f(n):\n for _ in range(n): pass\n return n"))
    assert lifted.last_report is None
    for _ in range(100):
        lifted(3)
    assert lifted.__code__ == lifted.__wrapped__.__code__
    (loop,) = lifted.last_report.loops
    assert (loop.variable, loop.line, loop.device) == ("_", 2, "python")
    assert "not run for long enough" in loop.reason


def test_nor_has_one_whose_marked_loop_keeps_being_too_short():
    lifted = parallel_loop("i")(define("def f(a):\n for i in range(len(a)): a[i] += 1"))
    a = np.zeros(2)
    for _ in range(5000):
        lifted(a)
    assert a.tolist() == [5000, 5000]
    assert lifted.__code__ == lifted.__wrapped__.__code__
    assert "python is fastest" in lifted.last_report.loops[0].reason


def test_nor_has_one_with_no_loop():
    lifted = parallel_loop(define("def f(x): return x + 1"))
    assert list(map(lifted, range(100))) == list(range(1, 101))
    assert lifted.__code__ == lifted.__wrapped__.__code__
    assert lifted.last_report.loops == []


def test_a_recursion_goes_as_deep_as_without_it():
    source = "def f(n):\n for k in range(min(n, 1)): return f(n - 1) + 1\n while n: pass\n return 0"
    f = define(source)
    f.__globals__["f"] = lifted = parallel_loop(f)
    deepest = sys.getrecursionlimit() - len(inspect.stack(0)) - 40
    assert lifted(deepest) == deepest


def test_strict_raises_where_there_is_nothing_to_lift():
    with pytest.raises(LiftError, match=r"f cannot run in parallel\. It has no loop"):
        parallel_loop(strict=True)(define("def f(a): print(a)"))
    with pytest.raises(LiftError, match="It has no loop, and no statement on large arrays"):
        parallel_loop(strict=True)(define("def f(a): return sum(a) * 2"))([1, 2])


def test_each_thread_reads_its_own_report():
    lifted = parallel_loop(device="cpu")(define("def f(a):\n for i in range(len(a)): a[i] = i"))
    seen = []

    def work(n):
        seen.append(lifted.last_report)
        lifted(np.zeros(n))
        seen.append(lifted.last_report.loops[0].copy_out)

    work(1)
    (thread := threading.Thread(target=work, args=[2])).start()
    thread.join()
    assert seen == [None, {"a": 8}, None, {"a": 16}]
    assert lifted.last_report.loops[0].copy_out == {"a": 8}


def test_a_wrapper_of_it_is_not_taken_for_it():
    inner = parallel_loop(define("def f(x):\n for _ in range(2): x += 1\n return x"))
    outer = functools.wraps(inner)(lambda x: 10 * inner(x))
    f = define("def f(a):\n for i in range(len(a)): a[i] = g(a[i]) + h(a[i])", g=outer, h=inner)
    lifted = parallel_loop("i", device="cpu")(f)
    assert not compare(f, lifted, (reals(),))
    assert lifted.last_report.loops[0].parallel
    assert explain(lifted, reals()).loops[0].parallel


def test_a_kernel_sees_the_defaults_and_the_code_that_it_is_given():
    helper = parallel_loop(define("def f(x, by=1):\n for _ in range(2): x += by\n return x"))
    f = define("def f(a):\n for i in range(len(a)): a[i] = g(a[i])", g=helper)
    lifted = parallel_loop("i", device="cpu")(f)
    for name, value, expected in [
        ("__defaults__", (1,), 2),
        ("__defaults__", (5,), 10),
        ("__code__", define("def f(x, by): return -by").__code__, -5),
    ]:
        setattr(helper, name, value)
        lifted(a := np.zeros(9))
        assert (helper(0), a[0], lifted.last_report.loops[0].device) == (expected, expected, "cpu")


def test_one_that_is_sent_by_value_is_compiled_where_it_arrives():
    def make():
        shift = 1

        @parallel_loop(device="cpu")
        def f(a):
            nonlocal shift
            for i in range(len(a)):
                a[i] += shift
            shift += 1

        return f

    (lifted := make())(np.zeros(3))
    assert lifted.last_report
    copy = cloudpickle.loads(cloudpickle.dumps(lifted))
    assert copy.last_report is None
    for _ in range(2):
        copy(a := np.zeros(3))
    assert (a.tolist(), copy.last_report.loops[0].device) == ([3, 3, 3], "cpu")


def test_beside_its_original_it_can_be_pickled_and_has_the_same_attributes():
    lifted = parallel_loop(depth)
    assert (lifted.__name__, lifted.__module__, lifted.__wrapped__) == ("depth", __name__, depth)
    copy = pickle.loads(pickle.dumps(lifted))
    assert (copy(0) > 0, copy.__wrapped__, lifted.last_report) == (True, depth, None)


def test_in_place_of_its_original_it_is_a_plain_function_after_one_call():
    script = """if True:
        import pickle, liftgpu
        def f(n):
            while n: n -= 1
        f = liftgpu.parallel_loop(f)
        f(3)
        print(type(f).__name__, pickle.loads(pickle.dumps(f)) is f, len(f.last_report.loops))"""
    assert python("-c", script).stdout == "function True 1\n"


def test_so_is_a_method_or_a_function_with_no_loop():
    script = """if True:
        import liftgpu
        class C:
            def m(self): return 1
        def f(): return 2
        C.m, f = liftgpu.parallel_loop(C.m), liftgpu.parallel_loop(f)
        print(C().m() + f(), type(vars(C)["m"]).__name__, type(f).__name__)"""
    assert python("-c", script).stdout == "3 function function\n"


def test_a_finaliser_can_call_it():
    script = """if True:
        import gc, liftgpu
        def make(word):
            class Holder:
                @liftgpu.parallel_loop
                def close(self, times=2):
                    for _ in range(times): print(word)
                def __del__(self): self.close()
            Holder.own = Holder()
            return Holder
        make("collected")
        gc.collect()
        kept = make("ended")"""
    done = python("-c", script)
    assert (done.stdout.split(), done.stderr) == (["collected"] * 2 + ["ended"] * 2, "")


def test_a_mock_of_the_clock_sees_only_the_programs_calls():
    script = """if True:
        import time, liftgpu
        from unittest import mock
        @liftgpu.parallel_loop
        def retry():
            for _ in range(3): time.sleep(1); sum(range(10**6))
        with mock.patch("time.sleep") as sleep, mock.patch("time.perf_counter") as counter:
            retry()
        print(sleep.call_count, counter.call_count)"""
    assert python("-c", script).stdout == "3 0\n"
