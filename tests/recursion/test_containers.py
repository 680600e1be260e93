"""Lists and arrays that a recursion makes, and given objects whose links it follows."""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from liftgpu import parallel_loop
from tests.support import recursion_generator
from tests.support.harness import compare, declined, define, in_order, in_parallel, reals
from tests.support.interpreted import interpreting

MERGE = """
    i = j = 0
    for k in range(len(left) + len(right)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k], i = left[i], i + 1
        else:
            out[k], j = right[j], j + 1
"""
# Each defines `g`, which gets a row and its number.
MADE = {
    "returned": """
def digits(n):
    if n < 10:
        return [n]
    found = digits(n // 10)
    found.append(n % 10)
    return found
def g(row, i): return digits(7 ** i)
""",
    "growing_tuple": """
def count(n, used=()):
    return 1 if len(used) == n else sum(count(n, (*used, c)) for c in range(n) if c not in used)
def g(row, i): return count(i)
""",
    "temporary_is_changed": """
def shift(items, n):
    items.append(n)
    return shift(items[1:], n - 1) + len(items) if n else sum(items)
def g(row, i): return shift([1, 2, 3], i)
""",
    "vectors": """
def bounce(p, d, n):
    if n == 0:
        return np.zeros(3)
    colour = np.abs(p + d)
    colour += bounce(p + d, d / 2, n - 1)
    return colour
def g(row, i): return bounce(np.array([1.0, -2.0, i]), row[:3] * 1, i)[1]
""",
    "copied_back": f"""
def sort(out):
    if len(out) < 2:
        return
    left, right = out[: len(out) // 2].copy(), out[len(out) // 2 :].copy()
    sort(left)
    sort(right)
{MERGE}
def g(row, i): return sort(row)
""",
    "kept_in_a_nonlocal": """
def g(row, i):
    best = [0] * i
    def search(n, path):
        nonlocal best
        if n == 0:
            best = path[:]
            return
        path.append(n)
        search(n - 1, path)
        path.pop()
    search(i, [1] * i)
    return sum(best)
""",
}
MORE = {
    "copied_back_lists": MADE["copied_back"]
    .replace(".copy()", "")
    .replace("return sort(row)", "items = list(row); sort(items); return items"),
    "merge_sort": f"""
def g(a, i):
    if len(a) < 2:
        return a.copy()
    left, right, out = g(a[: len(a) // 2], i), g(a[len(a) // 2 :], i), np.empty(len(a))
{MERGE}
    return out
""",
    "comprehensions": """
def sort(a):
    if len(a) < 2:
        return a
    return sort([x for x in a[1:] if x < a[0]]) + [a[0]] + sort([x for x in a[1:] if x >= a[0]])
def g(row, i): return sort(list(row))[i]
""",
    "copied_back_sets": """
def count(n, seen):
    if n == 0:
        return len(seen)
    seen.add(n % 3)
    total = count(n - 1, seen) + count(n - 1, set())
    seen.discard(n % 3)
    return total + len(seen)
def g(row, i): return count(i, set())
""",
}


def over_rows(helpers):
    text = "def f(rows, out):\n for i in range(len(rows)):\n  out.append(g(rows[i], i))"
    return define(f"{helpers}\n{text}", np=np), (reals((5, 9)), [])


@pytest.mark.parametrize("name", MADE)
def test_what_a_recursion_makes(name):
    with interpreting():
        in_parallel(*over_rows(MADE[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MADE, *MORE])
def test_compiled(name):
    in_parallel(*over_rows((MADE | MORE)[name]))


@pytest.mark.slow
def test_arrays_that_wait_for_a_call(device):
    in_parallel(*over_rows(MADE["vectors"]), device=device)


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        "h(own, own, n - 1)",  # whose change to one shows in the other
        "same = h(own, a, n - 1); own[0] += 1; a[0] += same[0]",
    ],
)
def test_copies_never_hide_that_two_lists_are_one(lines):
    helpers = f"""
def h(a, b, n):
    a[0] += 1
    a[1] += b[0]
    if n:
        own = a[:]
        {lines}
        a[1] += own[1]
    return a
def g(row, i): return sum(h(list(row), [2.0], i))
"""
    declined(*over_rows(helpers), "kept elsewhere")


def runs_as_a_kernel(seed):
    f = define(recursion_generator.source(seed))
    lifted = parallel_loop("i", device="cpu")(f)
    with interpreting():
        compare(f, lifted, (reals((5, 4)), np.zeros((5, 4))), rerun=False)
    return lifted.last_report.loops[0].parallel


def test_a_generated_program():
    assert runs_as_a_kernel(0)


@pytest.mark.slow
def test_generated_programs(request):
    first = 100 + 1000 * request.config.getoption("--seed")
    count = request.config.getoption("--programs") or 15
    assert sum(map(runs_as_a_kernel, range(first, first + count))) >= 0.7 * count


# Linked objects


@dataclass
class Node:
    key: int
    left: object = None
    right: object = None
    visits: int = 0

    def height(self):
        return 1 + max(x.height() if x else 0 for x in (self.left, self.right))


def tree(size, seed=0):
    def grown(keys):
        smaller, larger = ([x for x in keys[1:] if (x < keys[0]) == y] for y in (True, False))
        return Node(keys[0], grown(smaller), grown(larger)) if keys else None

    return grown(random.Random(seed).sample(range(2 * size), size))


@dataclass
class Cell:
    mass: float
    children: list = field(default_factory=list)


def cells(depth):
    return Cell(depth + 0.5, [cells(k) for k in range(depth)])


def rules(depth):
    if depth < 1:
        return {"axis": None, "value": depth}
    return {"axis": depth % 3, "low": rules(depth - 1), "high": rules(depth - 2)}


LINKED = """
def find(node, key):
    if node is None or node.key == key:
        return node
    return find(node.left if key < node.key else node.right, key)

def mirrors(a, b):
    if a is None or b is None:
        return a is b
    return mirrors(a.left, b.right) and mirrors(a.right, b.left)

def weight(cell, least):
    return cell.mass + sum(weight(x, least) for x in cell.children if x.mass > least)

def decide(rule, x):
    if rule["axis"] is None:
        return rule["value"]
    return decide(rule["high"] if x[rule["axis"]] > 5 else rule["low"], x)

def visit(node, key):
    if node:
        node.visits += 1
        visit(node.left if key < node.key else node.right, key)

def f(given, rows, out):
    for i in range(len(rows)):
        out.append({})
"""


def over_links(expression, given):
    return define(LINKED.format(expression)), (given, reals((8, 3)), [])


@pytest.mark.parametrize(
    ("expression", "given"),
    [
        ("find(given, i * 5)", tree(20)),
        ("given[i].height()", [tree(k + 1, k) for k in range(8)]),
        ("mirrors(given[i], given[7 - i])", [tree(k % 3, k) for k in range(8)]),
        ("weight(given, i / 2)", cells(4)),
        ("decide(given, rows[i])", rules(5)),
    ],
    ids=["result", "method", "two_trees", "children", "dicts"],
)
def test_links_are_followed(expression, given):
    with interpreting():
        in_parallel(*over_links(expression, given))


def test_nodes_are_changed_in_order():
    with interpreting():
        in_order(*over_links("visit(given, i * 5)", tree(20)), "visits")


def test_one_kernel_serves_trees_of_any_shape_and_gives_their_own_nodes():
    f, (_, rows, _) = over_links("find(given, i)", None)
    lifted = parallel_loop("i", device="cpu")(f)
    for seed in range(40):  # more than a loop may have signatures
        given, expected, found = tree(20, seed), [], []
        f(given, rows, expected)
        lifted(given, rows, found)
        assert list(map(id, found)) == list(map(id, expected))
        assert lifted.last_report.loops[0].parallel


def test_a_cycle_of_links_is_too_deep():
    f, (_, rows, _) = over_links("find(given, i)", None)
    given = tree(5)
    given.key, given.left = 99, Node(98, given)
    lifted = parallel_loop("i", device="cpu")(f)
    with pytest.raises(RecursionError):
        lifted(given, rows, [])
    assert lifted.last_report.loops[0].replays == 1
