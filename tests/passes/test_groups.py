"""Work-groups give CPython's result, with their items as threads."""

import itertools  # noqa: F401 (for the programs)
import random
import re
import textwrap

import numpy as np
import pytest

import liftgpu
from bench import workgroups
from liftgpu import LiftError, groups, items, parallel_loop
from liftgpu.runtime.devices import nvrtc, registry
from tests.support.group_generator import group_program
from tests.support.harness import compare, define, instrumented, integers, reals

ITEMS = "It runs as the items of each group"


def program(body):
    """With 5 groups of `m` items in mind. `keys` are below 8, and `order` is a permutation."""
    head = "def f(a, keys, order, out, counts, m):\n"
    function = define(head + textwrap.indent(textwrap.dedent(body), " "), **globals())
    order = np.random.default_rng(0).permutation(320)
    data = np.round(reals(320) * 8), integers(0, 8, 320), order, np.zeros(320), np.zeros(8, int)
    return function, (*data, 64)


def as_groups(function, arguments, device, **options):
    """Assert CPython's behaviour, with all the loops parallel and none of them marked."""
    lifted = parallel_loop(device=device, **options)(function)
    warned = compare(function, lifted, arguments)
    report = lifted.last_report
    assert not warned
    marked = [loop for loop in report.loops if re.fullmatch(r"g.?|[txyz]", loop.variable)]
    assert {(loop.device, loop.parallel) for loop in marked} == {(device, True)}, str(report)
    assert all(ITEMS in loop.reason for loop in marked if loop.variable[0] != "g"), str(report)
    return report.loops[0]


def source_of(body, target="cuda", **options):
    function, arguments = program(body)
    text = parallel_loop(**options)(function).kernel_source(target, *arguments)
    return text[text.rindex("LG_KERNEL") :]


def test_they_are_plain_ranges():
    assert (groups(5), items(1, 9, 2), items(np.int8(3))) == (range(5), range(1, 9, 2), range(3))
    with pytest.raises(TypeError):
        items(2.5)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_classic_kernels(where, dtype):
    a, b = reals((37, 50)).astype(dtype), reals((50, 41), 1).astype(dtype)
    as_groups(workgroups.tiled_product, (a, b, np.zeros((37, 41), dtype)), where)
    as_groups(workgroups.tree_sums, (a.ravel(), np.zeros(8, dtype)), where)
    as_groups(workgroups.tiled_transpose, (a, np.zeros((50, 37), dtype)), where)


def double(row, m):
    for t in liftgpu.items(m):
        row[t] *= 2


HISTOGRAM = """
    for g in groups(5):
        bins = np.zeros(8, np.uint8)
        for t in items(m): bins[keys[g * m + t]] += 1
        for t in items(8): counts[t] += bins[t]
"""
REVERSAL = """
    for g in groups(5):
        row, own = np.empty(m), np.zeros(m)
        for t in items(m): row[t] = own[t] = a[g * m + t]
        for t in items(m): out[g * m + t] = row[m - 1 - t] - own[t] / 2
"""
PARALLEL = {
    "histogram": HISTOGRAM,
    "reversal": REVERSAL,
    "bitonic sort": """
        for g in groups(5):
            row = a[g * m : (g + 1) * m].copy()
            k = 2
            while k <= m:
                j = k // 2
                while j > 0:
                    for t in items(m):
                        u = t ^ j
                        if u > t and (row[t] > row[u]) == (t & k == 0):
                            row[t], row[u] = row[u], row[t]
                    j //= 2
                k *= 2
            out[g * m : (g + 1) * m] = row
    """,
    "interleaved sum in place": """
        for g in groups(5):
            for level in range(6):
                for t in items(m):
                    if t % (2 << level) == 0: a[g * m + t] += a[g * m + t + (1 << level)]
    """,
    "scan with two buffers": """
        for g in groups(5):
            rows, side, gap = np.zeros((2, m)), 0, 1
            for t in items(m): rows[0, t] = a[g * m + t]
            while gap < m:
                for t in items(m):
                    rows[1 - side, t] = rows[side, t] + (rows[side, t - gap] if t >= gap else 0)
                side, gap = 1 - side, 2 * gap
            for t in items(m): out[g * m + t] = rows[side, t]
    """,
    "ever fewer items, in a list": """
        for g in groups(5):
            row, n = [0.0] * m, m // 2
            for t in items(m): row[t] = a[g * m + t]
            while n:
                for t in items(n): row[t] = max(row[t], row[t + n])
                n >>= 1
            out[g] = row[0]
    """,
    "as many items as the data say": """
        for g in groups(5):
            total = np.zeros(1)
            for t in items(order[g]): total[0] += a[t]
            out[g] = total[0]
    """,
    "rounds that the data decide": """
        for g in groups(5):
            row, changed = a[g * m : (g + 1) * m].copy(), np.ones(1, np.int32)
            while changed[0]:
                changed[0] = 0
                for side in range(2):
                    for t in items(m // 2 - side):
                        k = 2 * t + side
                        if row[k] > row[k + 1]:
                            row[k], row[k + 1] = row[k + 1], row[k]
                            changed[0] += 1
            out[g * m : (g + 1) * m] = row
    """,
    "variables for later": """
        total, best, at = 0.0, 0.0, -1
        for g in groups(5):
            for t in items(m - 27):
                total += a[g * m + t]
                if keys[g * m + t] > best: best, at = keys[g * m + t], (g, t)
                if a[g * m + t] < 20: last = g * m + t
        return total, best, at, last, g, t
    """,
    "variables that a generator reads": """
        for g in groups(5):
            tile, acc = np.empty((8, 8)), np.zeros((8, 8))
            for k in range(keys[g]):
                for y in items(8):
                    for x in items(8): tile[y, x] = a[k + y * x]
                for y in items(8):
                    for x in items(8):
                        i = 7 - y
                        acc[y, x] += sum(tile[i, j] * tile[j, x] for j in range(8))
            for y in items(order[g] % 9):
                for x in items(7, 0, -2): out[g * m + y * 8 + x] = acc[y, x]
        return x, y, i
    """,
    "three axes": """
        for g0 in groups(2):
            for g1 in groups(1, 3):
                for g2 in groups(1, -1, -1):
                    cube = np.empty((2, 3, 5))
                    for z in items(2):
                        for y in items(2, -1, -1):
                            for x in items(0, 10, 2): cube[z, y, x // 2] = a[g0 + g1 * z + g2 * x]
                    for t in items(30):
                        out[((g0 * 2 + g1 - 1) * 2 + g2) * 30 + t] = cube[t % 2, t % 3, t % 5]
    """,
    "a tile of registers for each item": """
        for g in groups(5):
            acc = np.full((4, 2, 4), 0.5)
            for k in range(keys[g]):
                for y in items(4):
                    if y != k:
                        for x in items(4):
                            for r in range(2): acc[y, r, x] += a[k + y] * a[x + r]
            for y in items(4):
                for x in items(4): out[g * 16 + y * 4 + x] = acc[y, 0, x] - acc[y, 1, x]
    """,
    "the group's own work between items": """
        for g in groups(5):
            row = np.zeros(m + 1)
            for t in items(m): row[t + 1] = a[g * m + t]
            for k in range(m): row[k + 1] += row[k]
            top = row[m]
            row[0] = -top
            counts[g] = np.argmax(row > top / 2)
            for t in items(m): out[g * m + t] = row[t] / top
    """,
    "an array that each round makes anew": """
        for g in groups(5):
            for k in range(3):
                row, rest = np.empty(64 >> k), np.zeros(m)
                for t in items(64 >> k): row[t] = rest[t] = a[g * m + t]
                for t in items(64 >> k): out[g * m + t] += row[-1 - t] + rest.sum()
    """,
    "an item that fills the whole array": """
        for g in groups(5):
            own = np.zeros(m)
            for t in items(m):
                if t == 0: own[:] = 5.0
            for t in items(m): out[g * m + t] = own[t]
    """,
    "no items": """
        for g in groups(5):
            for t in items(m, 62, 2): out[g * m + 1] = 7
            for t in items(4): out[g * m + t + 20] = 3
    """,
    "wrapped ranges": """
        for g in groups(5):
            tile = np.empty((8, 8))
            for y, x in itertools.product(items(8), items(8)): tile[y, x] = a[g * m + y * 8 + x]
            for t, k in enumerate(items(m)): out[g * m + t] = tile[k % 8, k // 8]
    """,
    "scatter": """
        for g in groups(5):
            for t in items(m): out[order[g * m + t]] = a[g * m + t]
    """,
    "an array from before the loop": """
        row = np.zeros(m)
        for g in groups(5):
            for t in items(m): row[t] = a[g * m + t]
            for t in items(m): out[g * m + t] = row[(t + 1) % m]
        return row
    """,
    "items in a helper": """
        for g in liftgpu.groups(5 if m else 0):
            row = a[g * m : (g + 1) * m] + 1
            double(row, m)
            for t in items(m): out[g * m + t] = row[-1 - t]
    """,
    "large arrays of an item": """
        from liftgpu import groups as groups
        for g in groups(5):
            for t in items(m - 1): out[g * m + t] = np.sort(a[t : t + 100])[50]
    """,
    "in a time loop": """
        for step in range(3):
            for g in groups(5):
                row = np.empty(m)
                for t in items(m): row[t] = a[(g * m + t + 7) % 320]
                for t in items(m): out[g * m + t] = row[m - 1 - t] + step
            a, out = out, a
    """,
}


@pytest.mark.parametrize("name", PARALLEL)
def test_programs(name, where):
    assert as_groups(*program(PARALLEL[name]), where).replays <= ("generator" in name)


@pytest.mark.bytecode
@pytest.mark.parametrize("name", ["items in a helper", "large arrays of an item", "three axes"])
def test_the_loops_are_found_in_any_version(name):
    function, arguments = program(PARALLEL[name])
    lifted = parallel_loop(device="python")(function)
    sites = instrumented(lifted).sites.values()
    assert all(site.marked for site in sites)
    assert sum(site.role == "groups" for site in sites) == PARALLEL[name].count("groups(")
    assert function(*arguments) is None


@pytest.mark.bytecode
def test_other_functions_of_those_names_mark_nothing():
    source = "def f(d, n):\n for k, v in d.items(): n += v\n for g in groups(n): n += g"
    lifted = parallel_loop(device="python")(define(source, groups=lambda n: range(n)))
    assert not any(site.marked for site in instrumented(lifted).sites.values())


@pytest.mark.parametrize(
    "name", ["histogram", "variables for later", "rounds that the data decide"]
)
def test_the_cuda_source_compiles_with_no_gpu(name):
    pytest.importorskip("cuda.bindings.nvrtc")
    function, arguments = program(PARALLEL[name])
    text = parallel_loop(function).kernel_source("cuda", *arguments)
    assert nvrtc.build(text, nvrtc.options(90, "close")).startswith(b"\x7fELF")


def test_what_is_shared_and_where_the_barriers_go():
    text = source_of(REVERSAL)
    assert "LG_KERNEL_FOR(64)" in text
    assert re.findall(r"LG_SHARED .* (\w+)\[(\d+)\]", text) == [("row_", "64")]
    assert "f64 own_[1];" in text
    assert len(re.findall(r"^ *LG_GROUP_BARRIER;", text, re.MULTILINE)) == 1
    assert "atomic" not in text and "LG_ADD" not in text
    assert "LG_SHARED_SPACE" in source_of(HISTOGRAM)
    assert "BARRIER" not in source_of(REVERSAL, "cpu")


@pytest.mark.parametrize(
    "fault",
    [
        "for t in items(m): row[t] = a[order[t] + (g == 3) * 300]",
        "for t in items(m): assert g != 3 or t != 40",
        "row[0] = 1 // (g - 3)",
        "if g == 3: break",
    ],
)
def test_a_fault_leaves_what_cpython_does(fault, where):
    body = f"""
        for g in groups(5):
            row = np.zeros(m)
            for t in items(m): out[g * m + t] = row[t] = a[t] + 1
            {fault}
            while row[0] < 99:
                for t in items(m): row[t] += 7 + keys[t]
            for t in items(m): out[g * m + t] += row[m - 1 - t]
    """
    assert as_groups(*program(body), where).replays == 1


RACES = {
    "row[t] += row[t - 1] if t else 0": "Iteration t writes row[t] (line 6) and iteration t + 1",
    "row[0] = t": "writes row[0]",
    "row[keys[t]] = t": "may be the same element",
    "row[t ^ 1] = row[t] + 1": "may be the same element",
    "last = last / 2 + row[t]": "hand `last` on",
    "row[t], last = last, row[t]": "hand `last` on",
    "row[t] = 1\n                if keys[t] > 6: break": "can end before",
}


@pytest.mark.parametrize("statement", RACES, ids=range(len(RACES)))
def test_a_race_between_items_is_reported(statement, where):
    function, arguments = program(f"""
        for g in groups(5):
            row, last = a[g * m : (g + 1) * m].copy(), 0.0
            for t in items(m):
                {statement}
            for x in items(m): out[g * m + x] = row[m - 1 - x] + last
    """)
    lifted = parallel_loop(device=where)(function)
    (warning,) = compare(function, lifted, arguments)
    assert "loop `t` runs in order" in warning and RACES[statement] in warning
    placed = [(x.variable, x.device, x.parallel) for x in lifted.last_report.loops]
    assert placed == [("g", where, True), ("t", where, False), ("x", where, True)]
    with pytest.raises(LiftError, match="loop `t` cannot run in parallel"):
        parallel_loop(device=where, strict=True)(function)(*arguments)
    assert not arguments[3].any()


@pytest.mark.parametrize("index", ["t", "g * m + keys[t]"])
def test_a_race_through_an_argument_leaves_the_groups_in_order(index, where):
    function, arguments = program(
        f"for g in groups(5):\n for t in items(m): out[{index}] = out[{index}] / 2 + a[t]"
    )
    lifted = parallel_loop(device=where)(function)
    (warning,) = compare(function, lifted, arguments)
    assert "loop `g` runs in order" in warning and "writes out[" in warning
    assert {(x.device, x.parallel) for x in lifted.last_report.loops} == {("cpu", False)}


def test_a_race_in_a_helper_is_reported():
    helper = define("def f(row):\n for t in items(1, 9): row[t] = row[t - 1]", items=items)
    function = define(
        "def f(a):\n for g in groups(len(a)): helper(a[g])", groups=groups, helper=helper
    )
    (warning,) = compare(function, parallel_loop(device="cpu")(function), (reals((4, 9)),))
    assert "has a loop over items that runs in order" in warning


@pytest.mark.parametrize("span", ["reversed(items(1, m))", "[items(1, m)][0]"])
def test_a_race_in_a_wrapped_range_is_reported(span):
    body = f"for g in groups(5):\n for t in {span}: a[g * m + t] += a[g * m + t - 1] / 2"
    function, arguments = program(body)
    (warning,) = compare(function, parallel_loop(device="cpu")(function), arguments)
    assert "has a loop over items that runs in order" in warning


@pytest.mark.parametrize("inner", ["items", "range"])
def test_trust_does_not_cover_what_an_inner_loop_would_repeat(inner, where):
    function, arguments = program(f"""
        cube = a.reshape(5, 8, 8)
        for g in groups(5):
            for y in {inner}(8):
                pivot = cube[g, y, keys[y]]
                for x in {inner}(8): cube[g, y, x] -= pivot
    """)
    lifted = parallel_loop("y", "x", device=where, assume_independent=True)(function)
    assert not compare(function, lifted, arguments)
    assert (lifted.last_report.loops[0].device, lifted.last_report.loops[0].parallel) == (
        where,
        True,
    )
    assert "within each" in lifted.last_report.loops[-1].reason


def test_trust_covers_items(where):
    body = """
        for g in groups(5):
            row = np.zeros(320)
            for t in items(m): row[order[t]] = a[g * m + t]
            for t in items(m): out[g * m + t] = row[t * 5]
    """
    as_groups(*program(body), where, assume_independent=True)


@pytest.mark.parametrize("beyond", ["most_items", "shared_bytes"])
def test_a_request_beyond_a_limit_names_it(beyond, where):
    if where == "cpu":
        pytest.skip("It has no such limits.")
    limit = getattr(registry.find(where), beyond)
    m, n = (limit + 1, 2) if beyond == "most_items" else (2, limit // 8 + 1)
    function, arguments = program(f"""
        for g in groups(5):
            row = np.zeros({n})
            for t in items({m}): row[t % 2] += a[g]
            out[g] = row[1]
    """)
    lifted = parallel_loop(device=where)(function)
    (warning,) = compare(function, lifted, arguments)
    assert f"the limit of `{where}` is {limit}" in warning
    assert f"is {limit}" in lifted.last_report.loops[0].reason
    assert {(x.device, x.parallel) for x in lifted.last_report.loops} == {("cpu", True)}
    with pytest.raises(LiftError, match=f"is {limit}"):
        parallel_loop(device=where, strict=True)(function)(*arguments)


def test_each_size_of_group_gets_its_own_kernel(where):
    function, arguments = program(REVERSAL)
    lifted = parallel_loop(device=where, strict=True)(function)
    for m in (64, 7, 1, 0, 64):
        compare(function, lifted, (*arguments[:-1], m))
        assert m == 0 or lifted.last_report.loops[0].device == where


@pytest.mark.slow
def test_generated_groups(where, pytestconfig):
    count = pytestconfig.getoption("programs") or (4 if where == "opencl" else 16)
    spread = 0
    for number in range(count):
        body = group_program(random.Random(f"{pytestconfig.getoption('seed')} {where} {number}"))
        function, arguments = program(body)
        lifted = parallel_loop(device=where)(function)
        try:
            compare(function, lifted, arguments)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{body}") from None
        spread += any(x.device == where and ITEMS in x.reason for x in lifted.last_report.loops)
    assert spread >= count / 2
