"""The forms of loop that are lifted, and the variables that they leave behind."""

import math
import sys
import weakref

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, declined, define, in_order, in_parallel, integers, reals

pytestmark = pytest.mark.bytecode


@pytest.mark.parametrize(
    ("start", "test", "steps"),
    [
        ("0", "i < n", "i += 1"),
        ("2", "i <= n - 1", "i += 3"),
        ("0", "n > i", "i += 1; out[i - 1] += 1; i += 3"),
        ("n - 1", "i >= 0", "i -= 2"),
        ("n - 1", "0 < i", "i = i - 5 + 1"),
        ("0", "i + 2 < len(a)", "i += k"),
        ("0", "not i >= n", "i = 2 * k + i"),
        ("0", "i < np.int32(n)", "i += 1"),
        ("0", "i != n", "i += 1"),
    ],
)
def test_while_loops(start, test, steps):
    source = f"""
    def f(a, out, n, k):
        i = {start}
        while {test}:
            out[i] = a[i] * 2
            {steps}
        return i
    """
    in_parallel(define(source, np=np), (reals(), np.zeros(500), 500, 3))


def test_while_with_continue_and_a_second_increment_variable(device):
    def f(a, out):
        i, j = 0, 7
        while i < len(a):
            j += 2
            if a[i] > 5:
                i += 1
                continue
            out[j] = a[i]
            i += 1
        else:
            j = -j
        return i, j

    in_parallel(f, (reals(), np.zeros(1010)), device=device)


def test_while_loops_on_one_line():
    source = """
    def f(out):
        for i in range(len(out)):
            x, c = i, 0
            while x > 2 * c: c += 1; x -= 1
            out[i] = c
        i = 0
        while i < 30: out[i] += 1; i += 1
        return i
    """
    in_parallel(define(source), (np.zeros(500),))


def test_constants_that_appear_late_keep_their_64_bits(device):
    def f(out):
        for i in range(len(out)):
            n = 0
            while n < 50_000:
                n += 1
            out[i] = n * (n - 1) // 2 + (n << 20)

    in_parallel(f, (np.zeros(5, np.int64),), device=device)


def test_an_int_has_no_negative_zero(device):
    def f(a, out):
        for i in range(len(a)):
            out[i] = int(min(50.0, max(-50.0, float(a[i]))))

    in_parallel(f, (np.linspace(-2, 2, 99), np.zeros(99)), device=device)


def test_membership_in_a_set_goes_by_hash():
    source = "def f(a, out):\n for i in range(len(a)): out[i] = a[i] in {{{}, 2}}"
    in_parallel(define(source.format(1)), (np.arange(9, dtype=np.float32), np.zeros(9)))
    in_parallel(define(source.format(0.1)), (np.full(9, 0.1, np.float32), np.zeros(9)))


def test_a_nest_of_while_loops_is_collapsed():
    def f(out):
        i = 0
        while i < out.shape[0]:
            j = 0
            while j < out.shape[1]:
                out[i, j] = i - j
                j += 1
            i += 1
        return i, j

    lifted = parallel_loop("i", "j", device="cpu")(f)
    assert lifted(np.zeros((9, 11))) == (9, 11)
    assert "collapsed" in lifted.last_report.loops[1].reason
    in_parallel(f, (np.zeros((9, 11)),), "i j")


def test_a_second_test_of_a_while_loop_ends_it_exactly():
    def f(a, out):
        i = 0
        while i < len(a) and a[i] < 8.9:
            out[i] = a[i]
            i += 1
        return i

    in_parallel(f, (reals(), np.zeros(500)), replays=1)


def test_a_step_away_from_the_bound_is_left_to_cpython():
    def f(out, step):
        i = 5
        while i < 9:
            out[i] = 1
            i += step

    declined(f, (np.zeros(10), -1), "does not lead towards its bound")


@pytest.mark.parametrize("test", ["low < high", "low <= high", "not high <= low"])
@pytest.mark.parametrize("length", [98, 99, 100])
def test_two_counters_that_close_in(test, length):
    f = define(f"""
        def f(a):
            low, high = 0, len(a) - 1
            while {test}:
                a[low], a[high] = a[high], a[low] + 1
                low += 2
                high -= 1
            return low, high
        """)
    in_parallel(f, (reals(length),), "low")


def test_a_while_loop_on_floats_runs_in_order():
    def f(out):
        t = 0.0
        while t < 1:
            out[int(t * 10)] = t
            t += 0.1

    in_order(f, (np.zeros(11),), "fixed step", "t")


def test_a_flat_counter_through_a_nest():
    def f(a, out):
        k = 0
        for y in range(a.shape[0]):
            for x in range(a.shape[1]):
                out[k] = a[y, x]
                k += 1
        return k

    report = in_parallel(f, (reals((20, 30)), np.zeros(600)), "y x", "opencl")
    assert report.bytes_to_device == 600 * 8


def test_last_values_of_a_collapsed_nest_follow_source_order(device):
    def f(a):
        hit = None
        for y in range(a.shape[0]):
            for x in range(a.shape[1]):
                if a[y, x] > 8.5:
                    hit = 100 * y + x
        return y, x, hit

    in_parallel(f, (np.asfortranarray(reals((70, 60))),), "y x", device)


@pytest.mark.parametrize("shape", [(3, 1024), (700, 1500)])
def test_long_rows_are_shared_by_a_groups_threads(shape, device):
    def f(a, out):
        total = 0
        for y in range(a.shape[0]):
            for x in range(a.shape[1]):
                out[y, x] = a[y - 1, x] + 9 // (y * x - 600 * 1499)
                total += x
        return total, y, x

    in_parallel(f, (integers(0, 9, shape), np.zeros(shape)), "y x", device, replays=shape[0] > 600)


def test_a_variable_reset_in_each_row_keeps_the_last_rows_value(device):
    def f(a):
        for y in range(a.shape[0]):
            hit = -1
            for x in range(a.shape[1]):
                if a[y, x] > 5:
                    hit = x
        return hit

    a = reals((40, 30))
    a[-1, 20:] = 0
    lifted = parallel_loop("y", "x", device=device)(f)
    assert lifted(a) == f(a)
    assert lifted.last_report.loops[0].parallel


def test_the_variable_of_an_empty_inner_loop_is_the_previous_rows():
    def f(lengths, out):
        k = -1
        for i in range(len(lengths)):
            for k in range(lengths[i]):
                pass
            out[i] = k

    lengths = integers(1, 9)
    lengths[400] = 0
    in_parallel(f, (lengths, np.zeros(500)), replays=1)


def test_a_value_kept_from_an_earlier_iteration_is_a_dependence():
    def f(a, out):
        peak = 0.0
        for i in range(len(a)):
            if a[i] > 8:
                peak = a[i]
            out[i] = peak

    in_order(f, (reals(), np.zeros(500)), "left in `peak`")


def test_locals_sees_every_variable_and_no_other():
    def f(a):
        for i in range(len(a)):
            doubled = a[i] * 2
            if a[i] > 100:
                never = 1
        return dict(sorted(locals().items()))

    in_parallel(f, (reals(),))


def test_the_loop_variable_may_be_a_cell():
    def f(out):
        total = 0
        for i in range(len(out)):
            out[i] = i
            total += i
        return (lambda: (i, total))()

    in_parallel(f, (np.zeros(500),))


def test_a_helper_that_reads_the_loop_variable_as_a_cell_is_declined():
    def f(out):
        def current():
            return i

        i = 0
        for i in range(len(out)):
            out[i] = current()

    declined(f, (np.zeros(50),), "`i`, which a helper reads as the loop changes it")


def test_a_nonlocal_sum():
    def counter():
        total = 0

        def add(a):
            nonlocal total
            for i in range(len(a)):
                total += int(a[i])
            return total

        return add

    lifted = parallel_loop("i", device="cpu")(counter())
    assert [lifted(np.arange(100)), lifted(np.arange(100))] == [4950, 9900]
    assert lifted.last_report.loops[0].parallel


def test_an_iterator_that_others_hold_is_used_up():
    def f(out):
        indices = iter(range(len(out)))
        next(indices)
        for i in indices:
            out[i] = i
            if i == 300:
                break
        return next(indices)

    in_parallel(f, (np.zeros(500),), replays=1)


def test_loops_in_handlers_finally_and_with():
    def f(out):
        try:
            raise KeyError
        except KeyError:
            for i in range(len(out)):
                out[i] += 1
        finally:
            with np.errstate(all="ignore"):
                for i in range(len(out)):
                    out[i] *= 3

    in_parallel(f, (np.zeros(500),))


def test_an_unbound_variable_that_is_never_read_does_no_harm():
    def f(a, out, scaled):
        if scaled:
            factor = 2.0
        for i in range(len(a)):
            out[i] = a[i] * factor if scaled else a[i]

    for scaled in (False, True):
        in_parallel(f, (reals(), np.zeros(500), scaled))


def test_helpers_with_defaults_keywords_loops_and_several_results(device):
    def polar(x, y=1.0, *, scale=2):
        for _ in range(3):
            if x > 7:
                return x, -1
            x += 1
        return math.sqrt(x * x + y * y) * scale, 0

    def f(a, out, mode):
        for i in range(len(a)):
            size, flag = polar(a[i], scale=i) if mode == "scaled" else polar(y=a[i], x=0)
            out[i] = size + flag

    for mode in ("scaled", None):
        in_parallel(f, (reals(), np.zeros(500), mode), device=device)


def test_a_decorated_helper_is_inlined():
    @parallel_loop("k")
    def row_sum(row):
        total = 0
        for k in range(len(row)):
            total += row[k]
        return total

    def f(a, out):
        for i in range(len(a)):
            out[i] = row_sum(a[i])

    in_parallel(f, (integers(0, 9, (50, 4)), np.zeros(50)))


def test_rebinding_a_builtin_or_a_modules_attribute_is_seen():
    module = type(sys)("settings")
    f = define("def f(a):\n for i in range(len(a)): a[i] = abs(a[i]) * settings.k", settings=module)
    lifted = parallel_loop("i", device="cpu")(f)
    module.k = 2
    lifted(a := np.full(9, -1.0))
    module.k, f.__globals__["abs"] = np.float32(0.5), lambda x: x + 10
    lifted(a)
    assert a.tolist() == [6.0] * 9
    assert lifted.last_report.loops[0].parallel


def test_types_that_change_with_the_iteration_and_the_path(device):
    def f(a, counts, out):
        for i in range(len(a)):
            value = 0
            for k in range(counts[i]):
                value = value * 3 + (a[i] if k == 2 else 1)
            out[i] = value / 7
        return value

    in_parallel(f, (reals().astype(np.float32), integers(0, 5), np.zeros(500)), device=device)


def test_complex_numbers(device):
    def f(points, out, c):
        total = 0
        for i in range(len(points)):
            z = points[i]
            for _ in range(4):
                z = z**2 / (z.conjugate() + 3) + c
            out[i] = z
            total += complex(i, -1)
        return z, total

    points = reals() / 9 + 0.3j
    for dtype in (np.complex64, np.complex128):
        in_parallel(f, (points.astype(dtype), np.zeros(500, dtype), 0.1 - 0.2j), device=device)


def test_the_guard_keeps_no_variable_alive():
    @parallel_loop("i", device="cpu")
    def f():
        a = np.zeros(100)
        for i in range(len(a)):
            a[i] = i
        reference = weakref.ref(a)
        del a
        return reference()

    assert f() is None
    assert f.last_report.loops[0].parallel


def test_under_a_trace_function():
    def f(a):
        total = 0
        for i in range(len(a)):
            total += int(a[i])
        return total, i

    def trace(frame, event, argument):
        frame.f_locals.get("total")
        return trace

    lifted, before = parallel_loop("i", device="cpu")(f), sys.gettrace()
    lifted(a := np.arange(100))
    sys.settrace(trace)
    try:
        result = lifted(a)
    finally:
        sys.settrace(before)
    assert result == (4950, 99)
    assert lifted.last_report.loops[0].parallel


def test_an_inner_while_that_is_mostly_empty_is_priced(device):
    def f(n):
        ring, turn, depth = [1, 2, 3], 0, 1
        while turn < n:
            while depth != 1:
                ring[depth - 1] = depth
                depth -= 1
            ring.insert(1, hash(ring.pop(0)))
            turn += 1
            depth = 1 + (turn % 7 == 0)
        return ring

    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, (30,), rerun=False)
    assert [loop.launches for loop in lifted.last_report.loops] == [0, 4]


@pytest.mark.parametrize("rows", [0, 3])
def test_a_nest_with_an_empty_middle_loop(rows):
    def f(out, rows, columns):
        for i in range(rows):
            for j in range(columns):
                for k in range(out.shape[2]):
                    out[i, j, k] = i + j + k

    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, (np.zeros((3, 3, 1000)), rows, 0), rerun=False)
    assert lifted.last_report.loops[0].device == ("cpu" if rows else "python")
