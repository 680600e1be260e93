"""Recursive helpers on numbers, tuples, objects and what the loop is given."""

import functools
import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.devices import nvrtc
from tests.support.harness import compare, declined, define, in_order, in_parallel, reals
from tests.support.interpreted import interpreting

HELPERS = """
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def gcd(a, b): return gcd(b, a % b) if b else a
def factorial(n): return n * factorial(n - 1) if n else 1
def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)
def female(n): return n - male(female(n - 1)) if n else 1
def male(n): return n - female(male(n - 1)) if n else 0
def nested(n): return gcd(n, 12) + nested(n - 1) + factorial(n % 5) if n else 0
def halves(x, n=0): return x if n == 3 else halves(x / 2, n=n + 1) + n
def parts(n, most): return 1 if n == 0 else sum(parts(n - k, k) for k in range(1, min(n, most) + 1))

def bezout(a, b):
    if b == 0:
        return a, 1, 0
    g, x, y = bezout(b, a % b)
    return g, y, x - a // b * y

def root(x, guess):
    if abs(guess * guess - x) < 1e-9:
        return None if x > 6 else guess
    return root(x, (guess + x / guess) / 2)

def area(f, a, b, error):
    m = (a + b) / 2
    coarse, fine = (b - a) * (f(a) + f(b)) / 2, (b - a) * (f(a) + 2 * f(m) + f(b)) / 4
    if abs(fine - coarse) < error:
        return fine
    return area(f, a, m, error / 2) + area(f, m, b, error / 2)

def queens(n):
    columns = [0] * n
    def place(row):
        if row == n:
            return 1
        count = 0
        for c in range(n):
            for r in range(row):
                if abs(columns[r] - c) in (0, row - r):
                    break
            else:
                columns[row] = c
                count += place(row + 1)
        return count
    return place(0)

def bits(free):
    count = 1
    while free:
        free &= free - 1
        count += bits(free)
    return count

class Point:
    def __init__(self, x, y): self.x, self.y = x, y
    def __add__(self, other): return Point(self.x + other.x, self.y + other.y)
    def dragon(self, n):
        return self if n == 0 else self.dragon(n - 1) + Point(-self.y, self.x / 2).dragon(n - 1)

class Counter:
    def __init__(self): self.calls = 0
    def visit(self, n):
        self.calls += 1
        for k in range(n):
            self.visit(k)
        return self

def tally(n, best=None):
    count = 0
    def walk(depth, x):
        nonlocal count, best
        count += 1
        if best is None or x > best:
            best = x
        for k in range(depth):
            walk(k, x / 2 + sum(count % 3 for _ in range(k)))
    walk(n, 1)
    return count, best

def remembered(n, memo):
    if n not in memo:
        memo[n] = n if n < 2 else remembered(n - 1, memo) + remembered(n - 2, memo)
    return memo[n]
"""
EXPRESSIONS = [
    "fib(i)",
    "gcd(i * 77, 1001)",
    "even(i) + 2 * odd(i)",
    "female(i) * 10 + male(i)",
    "nested(i)",
    "halves(i)",
    "parts(i, i)",
    "bezout(i * 31, 240)",
    "root(i + 1, 1)",
    "area(lambda x: math.sqrt(x + i), 0, 3, 1e-3)",
    "queens(i % 6)",
    "bits(i)",
    "Point(i, 1).dragon(i % 4).x",
    "Counter().visit(i % 5).calls",
    "tally(i % 5)",
    "remembered(i * 5, {})",
]


def loop(expression, helpers=HELPERS, **names):
    text = f"{helpers}\ndef f(n):\n out = []\n for i in range(n):\n  out.append({expression})"
    return define(text + "\n return out", math=math, **names)


@pytest.mark.bytecode
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_result_and_its_class(expression):
    with interpreting():
        in_parallel(loop(expression), (9,))


def test_on_a_device(device):
    expression = "(fib(i), female(i), queens(i % 7), Point(i, 1).dragon(i % 4).x)"
    in_parallel(loop(expression), (20,), device=device)


@pytest.mark.slow
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_compiled(expression):
    in_parallel(loop(expression), (16,))


@pytest.mark.slow
def test_nvrtc_compiles_a_stack():
    pytest.importorskip("cuda.bindings.nvrtc")
    f = loop("(fib(i), female(i), queens(i), Point(i, 1).dragon(i).x)")
    assert nvrtc.build(parallel_loop("i")(f).kernel_source("cuda", 9), nvrtc.options(90, "close"))


def test_tail_calls_need_no_stack():
    def source(expression):
        return parallel_loop("i")(loop(expression)).kernel_source("cpu", 9)

    assert "stack" in source("factorial(i)")
    assert "stack" not in source("gcd(i, 12) + even(i)")


def test_what_outgrows_64_bits_or_raises_is_left_to_cpython():
    with interpreting():
        in_parallel(loop("factorial(i)"), (22,), replays=1)
        in_parallel(loop("root(1, i - 5)"), (9,), replays=1)


QUICKSORT = """
def sort(a, low, high):
    if low < high:
        k = low
        for j in range(low, high):
            if a[j] < a[high]:
                a[k], a[j] = a[j], a[k]
                k += 1
        a[k], a[high] = a[high], a[k]
        sort(a, low, k - 1)
        sort(a, k + 1, high)

def reverse(a):
    if len(a) > 1:
        a[0], a[-1] = a[-1], a[0]
        reverse(a[1:-1])

def f(rows):
    for i in range(len(rows)):
        sort(rows[i], 0, rows.shape[1] - 1)
        reverse(rows[i])
"""


def test_an_iteration_keeps_its_own_row_through_all_calls():
    f = define(QUICKSORT)
    in_parallel(f, (reals((30, 40)),))
    assert "claim" not in parallel_loop("i")(f).kernel_source("cpu", reals((30, 40)))


def test_flood_fills_run_in_order_as_one_kernel():
    source = """
    def fill(grid, y, x):
        if not (0 <= y < len(grid) and 0 <= x < grid.shape[1]) or grid[y, x] > 5:
            return 0
        grid[y, x] = 9
        return 1 + sum(fill(grid, y + v, x + u) for v, u in ((0, 1), (1, 0), (0, -1), (-1, 0)))

    def f(grid):
        most = 0
        for i in range(len(grid)):
            for j in range(grid.shape[1]):
                most = max(most, fill(grid, i, j))
        return most
    """
    f = define(source)
    lifted = parallel_loop(device="cpu")(f)
    with interpreting():
        compare(f, lifted, (reals((12, 12)),), rerun=False)
    outer = lifted.last_report.loops[0]
    assert (outer.device, outer.parallel) == ("cpu", False)


def test_calls_append_in_their_order():
    source = """
    def subsets(items, k, chosen, out):
        if k == len(items):
            out.append(sum(chosen))
            return
        subsets(items, k + 1, chosen, out)
        chosen.append(items[k])
        subsets(items, k + 1, chosen, out)
        chosen.pop()

    def f(items, out):
        for i in range(4):
            subsets(items, 0, [i], out)
    """
    with interpreting():
        in_parallel(define(source), ([1, 2, 5], []))


def test_a_lazy_array_is_read_before_a_call_changes_its_source():
    source = """
    def g(row, n):
        if n == 0:
            row[0] += 1
            return 0.0
        doubled = row * 2
        return g(row, n - 1) + doubled[0]

    def f(rows, out):
        for i in range(len(rows)):
            before = rows[i] + 1
            out[i] = g(rows[i], i) + before[0]
    """
    with interpreting():
        in_parallel(define(source), (reals((4, 3)), np.zeros(4)))


def test_a_call_may_replace_what_its_caller_has_just_stored():
    source = """
    def g(slots, i, n):
        slots[i] = (n, 1)
        if n == 0:
            return 7
        g(slots, i, n - 1)
        return slots[i][0]

    def f(slots, out):
        for i in range(len(out)):
            out[i] = g(slots, i, i // 3)
    """
    with interpreting():
        in_parallel(define(source), ([(0, 0)] * 4, np.zeros(4)), replays=1)


def test_a_call_outdates_a_search_in_a_dict():
    helpers = """
def toggle(n, seen):
    had = 0 in seen
    if n == 0:
        seen.remove(0) if had else seen.add(0)
        return 0
    return toggle(n - 1, seen) * 4 + had * 2 + (0 in seen) + toggle(n - 1, seen)

def g(n):
    seen = {5}
    return (0 in seen), toggle(n, seen), (0 in seen)
"""
    with interpreting():
        in_parallel(loop("g(i)", helpers), (4,))


def test_a_carried_variable_keeps_the_loop_in_order():
    source = f"{HELPERS}\ndef f(x):\n for i in range(9):\n  x = fib(x % 11) + i\n return x"
    with interpreting():
        in_order(define(source), (5,), "`x`")


def test_a_helper_that_is_decorated_itself():
    f = loop("bits(i) + fib(i)")
    for name in ("bits", "fib"):
        f.__globals__[name] = parallel_loop(f.__globals__[name])
    with interpreting():
        in_parallel(f, (9,))


def test_a_loop_that_calls_its_own_function():
    source = """
    def f(n):
        count = 1
        for i in range(n):
            count += f(i)
        return count
    """
    plain, f = define(source), define(source)
    lifted = f.__globals__["f"] = parallel_loop("i", device="cpu")(f)
    with interpreting():
        compare(plain, lifted, (6,), rerun=False)
    assert lifted.last_report.loops[0].parallel


def test_a_name_that_comes_to_mean_another_function_with_the_same_code():
    source = """
    def make(step):
        def count(n):
            return step + inner(n - 1) if n else 0
        return count

    inner = outer = make(1)

    def f(out):
        for i in range(len(out)):
            out[i] = outer(i)
    """
    f = define(source)
    lifted, names = parallel_loop("i", device="cpu")(f), f.__globals__
    with interpreting():
        compare(f, lifted, (np.zeros(9),), rerun=False)
        assert lifted.last_report.loops[0].parallel
        names["inner"] = names["make"](100)
        compare(f, lifted, (np.zeros(9),), rerun=False)


def test_a_nested_function_whose_name_is_bound_again():
    helpers = """
def twice(n):
    def down(k): return down(k - 1) + 1 if k else 0
    first = down
    down = lambda k: 100
    return first(n)
"""
    declined(loop("twice(i)", helpers), (9,), "whose variables change")


@pytest.mark.parametrize(
    ("helpers", "why"),
    [
        ("@functools.cache\ndef g(n): return g(n - 1) + 1 if n else 0", "a call to `g`"),
        pytest.param(
            "def g(n, t=()): return g(n - 1, (t,)) if n else 0",
            "another type at each level",
            marks=pytest.mark.slow,
        ),
        ("def g(n, h=abs): return g(n - 1, lambda x: h(x) + 1) if n else h(0)", "makes and passes"),
        (
            "def make():\n n = 0\n def g(k):\n  nonlocal n\n  n = k\n return g\ng = make()",
            "the nonlocal variable `n`",
        ),
        (
            "def down(n):\n if n:\n  for x in down(n - 1): yield x\n yield n\n"
            "def g(n): return sum(down(n))",
            "The generator `down` is recursive.",
        ),
    ],
    ids=["cached", "nesting", "closures", "given_cell", "generator"],
)
def test_what_is_declined(helpers, why):
    declined(loop("g(i)", helpers, functools=functools), (6,), why)
