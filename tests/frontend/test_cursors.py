"""`itertools`, `map` and generators as the iterable of an outermost loop, and within one."""

import itertools
import math
import operator

import numpy as np
import pytest

from liftgpu.frontend import iterators
from tests.support.harness import declined, define, in_parallel, integers, reals
from tests.support.implicit import offloaded, report_of
from tests.support.interpreted import interpreting

GENERATORS = """
def scaled(items, factor):
    offset = factor * 2
    for x in items:
        y = x * factor
        yield y + offset

def evens(n):
    for k in range(n):
        if k % 2 == 0:
            yield k

def grid(n, m):
    for i in range(n):
        height = i * 0.5
        for j in range(m):
            yield height, j

def both_signs(items):
    for x in items:
        yield x
        yield -x

def two_loops(n):
    yield 0
    for k in range(n):
        yield k
    for k in range(n):
        yield k / 2

def until_large(n):
    for i in range(n):
        for j in range(i):
            if i * j > 150:
                return
            yield i - j
    yield -1

def up_to_a_zero(items):
    for k in items:
        if k == 30:
            yield -1
            break
        yield k

def firsts(rows):
    for row in rows:
        for k in row:
            yield k
            break

def delegating(items):
    yield from items
    for k in items:
        yield from evens(k)

def running(n):
    total = 0
    for k in range(n):
        total += k
        yield total

def running_rows(n):
    total = 0
    for i in range(n):
        for j in range(i):
            total += j
            yield total

def float_range(x, stop, step):
    while x < stop:
        yield x
        x += step

def fibonacci():
    a, b = 0, 1
    while True:
        if a % 2:
            yield a
        a, b = b, a + b
"""
NAMES = {"np": np, "math": math, "operator": operator, **vars(itertools), "__name__": "generated"}


def function(source):
    return define(GENERATORS + source, **NAMES)


def arguments():
    return reals(7), integers(0, 4, 6).tolist()


def outermost(iterable):
    return function(f"def f(a, b):\n out = []\n for x in {iterable}:\n  out.append(x)\n return out")


def within(iterable):
    source = (
        f"def f(a, b):\n out = []\n for i in range(2):\n  for x in {iterable}:\n"
        "   out.append(x)\n return out"
    )
    return function(source)


ITERABLES = [
    "combinations(b, 2)",
    "combinations(range(7), 4)",
    "combinations_with_replacement(a[:4], 3)",
    "permutations(range(1, 9, 2))",
    "permutations(b, 2)",
    "enumerate(combinations(b, 5), 3)",
    "chain(a, range(5), [], b)",
    "chain.from_iterable([b[: k % 4] for k in range(30)])",
    "zip(b, repeat(2.5))",
    "repeat(7, 9)",
    "pairwise(a)",
    "pairwise(range(3, 30, 4))",
    "map(operator.mul, a, b)",
    "(x * 2 for x in b if x)",
    "enumerate(scaled(a, 3))",
    "evens(20)",
    "filter(None, map(abs, evens(20)))",
    "starmap(operator.sub, product(b, a))",
    "grid(5, 4)",
    "both_signs(b)",
    "two_loops(6)",
]


@pytest.mark.bytecode
@pytest.mark.parametrize("iterable", ITERABLES)
def test_an_outermost_loop(iterable):
    with interpreting():
        in_parallel(outermost(iterable), arguments(), "x")


@pytest.mark.parametrize(
    "iterable",
    [
        *(pytest.param(x, marks=pytest.mark.slow) for x in ITERABLES),
        pytest.param("combinations_with_replacement(b[:3], i + 5)", marks=pytest.mark.slow),
        pytest.param("permutations(a, 9)", marks=pytest.mark.slow),
        "combinations(b, 2)",
        "combinations(b, b[0] + 1)",
        "permutations(b[:4], 2)",
        "chain(pairwise(a), zip(b, repeat(0.5)))",
        "accumulate(b)",
        "accumulate(a, max, initial=i)",
        "islice(count(i, 0.5), 2, 9, 3)",
        "islice(evens(9), i)",
    ],
)
def test_within_an_iteration(iterable):
    with interpreting():
        in_parallel(within(iterable), arguments(), rtol=1e-15)


@pytest.mark.bytecode
def test_yield_from():
    with interpreting():
        in_parallel(within("delegating(b)"), arguments())


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "make",
    [
        itertools.combinations,
        itertools.combinations_with_replacement,
        itertools.permutations,
        lambda pool, r: itertools.product(pool[:3], repeat=r),
    ],
)
@pytest.mark.parametrize(("size", "r"), [(5, 1), (5, 3), (4, 4), (2, 3), (0, 1)])
def test_an_iterator_goes_on_from_where_it_is_moved_to(make, size, r):
    pool = [0.5] * 2 + list(range(size))
    pool = pool[:size]
    expected = list(make(pool, r))
    for taken in range(0, len(expected) + 1, 3):
        for skipped in range(len(expected) - taken + 1):
            iterator = make(pool, r)
            head = list(itertools.islice(iterator, taken))
            place = iterators.cursor(iterator)
            assert place.length == len(expected) - taken
            place.skip(skipped)
            assert (head, list(iterator)) == (expected[:taken], expected[taken + skipped :])
            assert iterators.cursor(iterator).length == 0


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "iterable",
    [
        "permutations(range(5))",
        "combinations(range(12), 3)",
        "pairwise(list(range(99)))",
        "chain(range(9), range(99))",
        "scaled(range(99), 1)",
        "map(abs, range(99))",
    ],
)
def test_a_break_leaves_the_iterator_where_cpython_does(iterable):
    source = f"""
def f(out):
    items = {iterable}
    numbered = enumerate(items)
    for k, x in numbered:
        if k == 40:
            break
        out[k] = k
    return x, next(numbered), list(items)
"""
    with interpreting():
        in_parallel(function(source), (np.zeros(50),), "k", replays=1)


@pytest.mark.bytecode
@pytest.mark.parametrize("iterable", ["until_large(30)", "up_to_a_zero(range(40))"])
def test_cpython_runs_what_ends_a_generator(iterable):
    with interpreting():
        assert in_parallel(outermost(iterable), arguments(), "x", replays=None).replays


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
def test_the_shortest_tour_and_the_closest_pairs(device):
    def f(cities):
        best, least, close = None, math.inf, 0
        for tour in itertools.permutations(range(len(cities))):
            length = sum(abs(cities[a] - cities[b]) for a, b in itertools.pairwise(tour))
            if length < least:
                best, least = tour, length
        for p, q, r in itertools.combinations(cities, 3):
            close += abs(p - q) < abs(q - r)
        return best, least, close

    offloaded(f, (integers(0, 99, 6).tolist(),), device)


@pytest.mark.parametrize(
    "expression",
    [
        "sum(x * j for x, j in grid(70, 3))",
        "max(combinations(range(30), 2), key=lambda p: p[0] * p[1] % 41)",
        "sum(x * x for x in chain(range(500), b))",
        "sum(evens(900))",
        "list(y - x for x, y in pairwise(b))",
    ],
)
def test_a_consumer_of_such_an_iterator(expression):
    with interpreting():
        offloaded(function(f"def f(a, b): return {expression}"), arguments())


@pytest.mark.slow
@pytest.mark.parametrize(("size", "r"), [(60, 3), (18, 6), (16, 14), (3, 3)])
def test_every_rank_gives_its_own_tuple(size, r):
    def f(items):
        return list(map(sum, itertools.combinations(items, r)))

    offloaded(f, ([1 << k for k in range(size)],))


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "statement",
    [
        "out = [x for x in running(30)]",
        "out = [k * x for k, x in enumerate(float_range(0, 9, 0.25))]",
        "out = sum(x * x for x in float_range(0, 9000, 1))",
        "rest = fibonacci()\n for x in rest:\n  if x > 10**9: break\n out = x, next(rest)",
        "out = [x for _, x in zip(range(80), fibonacci())]",
    ],
)
def test_a_generator_that_keeps_variables_runs_in_order(statement):
    (loop,) = report_of(function(f"def f():\n {statement}\n return out"), ()).loops
    assert (loop.device, loop.parallel) == ("cpu", False), str(loop)


def test_a_loop_that_carries_a_value_runs_in_order():
    source = "def f():\n s = 1.0\n for x, j in grid(9, 9):\n  s = s * 0.5 + x - j\n return s"
    (loop,) = report_of(function(source), ()).loops
    assert (loop.device, loop.parallel) == ("cpu", False)


@pytest.mark.parametrize(
    ("iterable", "why"),
    [
        ("running_rows(9)", "keeps `total` from item to item"),
        ("enumerate(evens(9))", "whose number is not known"),
        ("firsts([b] * 20)", "is not between two iterations"),
        ("combinations(b, 0)", "tuples of no items"),
    ],
)
def test_declined(iterable, why):
    declined(outermost(iterable), arguments(), why, "x")


@pytest.mark.parametrize("items", [reals(30), reals(30).tolist()], ids=["array", "list"])
def test_pairs_of_a_sequence_that_the_loop_changes_are_declined(items):
    def f(a):
        for i, (x, y) in enumerate(itertools.pairwise(a)):
            a[i + 1] = x + y

    declined(f, (items,), "`pairwise` of a sequence that the loop changes")
