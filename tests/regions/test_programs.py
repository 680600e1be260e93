"""Host programs: runs of array statements as kernels."""

import re
import threading
from collections import namedtuple

import numpy as np
import pytest

from liftgpu import LiftError, parallel_loop
from liftgpu.compiler import code_cache
from liftgpu.runtime.devices import registry
from tests.support.harness import compare, define, instrumented, reals
from tests.support.programs import fused, left, statements

pytestmark = pytest.mark.usefixtures("any_size")

GRID = 12, 10
Pair = namedtuple("Pair", "u v")


def test_statements_and_helpers_are_fused_and_the_report_says_how(device):
    source = """
        def f(a, b):
            shifted = a - b[0]
            return np.where(shifted > 0, half(shifted), b)

        def half(x):
            return x / 2
    """
    entry = fused(source, (reals(GRID), reals(GRID, 1)), device)
    assert (entry.line, entry.launches) == (3, 1)
    assert "one kernel, of lines 3, 4 and line 7 in `half`" in entry.reason
    assert str(entry).startswith(f"array statements (line 3) ran in parallel on {device}.")
    assert entry.scaling is None


@pytest.mark.parametrize("target", ["cpu", "opencl", "cuda"])
@pytest.mark.parametrize(
    "body",
    ["a += 0.25 * b\n return a[::-1] * 0.75", "for _ in range(9): a, b = b * 0.25, a[::-1] * 0.75"],
)
def test_kernel_source_shows_each_kernel_of_a_program(body, target):
    lifted = parallel_loop(define(f"def f(a, b):\n {body}"))
    source = lifted.kernel_source(target, a := reals(), reals(seed=1))
    assert source.count("/* f, line") == 2
    assert source.index("0.25") < source.index("0.75")
    assert np.array_equal(a, reals())


def test_the_kernels_of_a_program_are_compiled_side_by_side(monkeypatch, tmp_path):
    cpu, meeting, threads = registry.find("cpu"), threading.Barrier(2, timeout=60), []
    compile = cpu.compile

    def compile_in_pairs(source, floats):
        threads.append(threading.get_ident())
        if len(threads) > 1:
            meeting.wait()
        return compile(source, floats)

    monkeypatch.setenv("LIFTGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu, "compilers", 2)
    monkeypatch.setattr(cpu.alone, "compilers", 2)
    monkeypatch.setitem(vars(cpu), "compile", compile_in_pairs)
    source = "def f(a, b):\n a += b * 0.731\n b[1:] -= a[:-1] * 0.732\n a[1:] *= b[:-1] + 0.733"
    assert fused(source, (reals(), reals(seed=1))).launches == 3
    assert (len(threads), len(set(threads))) == (3, 2)


def test_a_costly_expression_that_is_read_twice_is_computed_once():
    source = "def f(a):\n e = np.exp(a)\n return e + 1, e * 2"
    assert fused(source, (reals(),), rtol=1e-14).launches == 1
    kernel = parallel_loop(define(source, np=np)).kernel_source("c", reals())
    body = kernel[kernel.index("/* line 2 */") :]
    assert (len(re.findall(r"exp\w*\(", body)), body.count("e_[")) == (1, 0)


@pytest.mark.parametrize(
    ("statements", "launches"),
    [
        ("a[1:] = b[:-1] + 1; c[1:] = a[1:] * b[1:]", 1),
        ("a[0] = b[0] + 1; a[-1] = a[0] * 2", 1),
        ("a[1:] = b[:-1] + 1; c[1:] = a[:-1] * 2", 2),
        ("c[1:] = a[:-1] * 2; a[1:] = b[:-1] + 1", 2),
        ("a[0, :10] = b[0] + 1; a[:10, 1] = b[0] * 2", 2),
        ("a += b; c[:] = b * a[3, 4]", 2),
        ("a += b; c[:] = a[::-1] + b", 2),
    ],
)
def test_neighbouring_statements_share_a_kernel_where_no_iterations_meet(statements, launches):
    arguments = [reals(GRID, seed) for seed in range(3)]
    assert fused(f"def f(a, b, c):\n {statements}", arguments).launches == launches


@pytest.mark.parametrize(
    "heading",
    ["for k in range(4):", "k = 0\n while (k := k + 1) < 5:", "k = 0\n while True:\n  k += 1"],
)
def test_a_call_in_every_step_costs_only_itself(device, heading, capsys):
    source = (
        f"def f(a, b):\n {heading}\n  a[1:] += b[:-1] * k\n  b = b - a / 9\n"
        "  print(f'{k}', b[3])\n  a = a * 0.5 + b\n  if k > 3: break\n return a, b, k"
    )
    f = define(source)
    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, (reals(), reals(seed=1)), rerun=False)
    printed = capsys.readouterr().out.splitlines()
    assert printed[:4] == printed[4:]
    assert [(x.device, x.launches) for x in statements(lifted)] == [(device, 8), (device, 4)]


@pytest.mark.parametrize(
    ("body", "launches"),
    [
        ("repr(a[0]); return a", [3, 3]),
        ("return a + 0 * np.random.rand()", [3, 3]),
        ("assert a.ndim == 1, repr(a); return Pair(a * 2, a).u", [3]),
    ],
)
def test_a_helper_that_is_never_supported_costs_only_itself(body, launches):
    helper = define(f"def f(a):\n {body}", np=np, Pair=Pair)
    source = "def f(a):\n for _ in range(3):\n  a = a * a\n  b = helper(a)\n  a = a / b\n return a"
    lifted = parallel_loop(device="cpu")(f := define(source, helper=helper))
    assert not compare(f, lifted, (reals(),), rerun=False)
    assert [x.launches for x in statements(lifted)] == launches


def test_results_are_the_objects_that_numpy_would_make():
    source = """
        def f(a):
            b = a * 2
            c, row, turned, whole = b, b[1], b.T, a[:]
            c += 1
            return a, b, c, row, turned, whole, b.T.ravel()
    """
    arguments = (np.asfortranarray(reals(GRID)),)
    fused(source.replace("b.T.ravel()", "b.strides, row.base is b"), arguments)
    lifted = parallel_loop(device="cpu")(define(source.replace("c += 1", "pass")))
    a, b, c, row, turned, whole, flat = lifted(*arguments)
    assert statements(lifted)[0].launches == 1
    assert (a is arguments[0], b is c, b.flags.f_contiguous, b.flags.owndata) == (True,) * 4
    assert (row.base is b, turned.base is b, whole.base is a, flat.base is b) == (True,) * 4


@pytest.mark.bytecode
@pytest.mark.parametrize(
    "body",
    [
        "if k: return a + 1\nreturn a * 2",
        "try:\n a += k\n a[k * 999] = 0\nexcept IndexError:\n return a.sum()\nreturn -a",
        "with np.errstate(over='ignore'):\n b = a * k\nreturn b if k else None",
        "for _ in range(k): pass\nb = a - k\nwhile k: k -= 1\nreturn b",
        "global g\ng = a * a\nreturn [g.max() for _ in range(2)]",
    ],
)
def test_a_run_may_stand_anywhere(body):
    f = define("def f(a, k):\n " + body.replace("\n", "\n "), np=np)
    lifted = parallel_loop(device="cpu", floats="exact")(f)
    for k in (1, 0):
        assert not compare(f, lifted, (reals(), k))
    assert any(entry.device == "cpu" for entry in statements(lifted))


def test_a_call_that_is_not_understood_costs_only_itself(capsys):
    f = define("def f(a):\n b = a + 1\n print(b[0])\n return b * b")
    lifted = parallel_loop(device="cpu")(f)
    assert lifted(np.ones(50))[0] == 4
    assert capsys.readouterr().out == "2.0\n"
    assert [(x.line, x.device) for x in statements(lifted)] == [(2, "cpu"), (4, "cpu")]


@pytest.mark.parametrize("heading", ["if True:", "for _ in range(3):"])
def test_a_statement_that_only_typing_finds_unsupported_then_costs_only_itself(heading):
    source = f"""
        def f(a, callback):
            {heading}
                b = a * a + 1
                callback(b[0])
                a = b / 3 + a
            return a
    """
    a = reals(50)
    lifted = parallel_loop(device="cpu")(f := define(source))
    for _ in range(2):
        assert (lifted(a, {}.get) == f(a, {}.get)).all()
    assert [(x.line, x.device) for x in statements(lifted)] == [(4, "cpu"), (6, "cpu")]


def test_statements_on_numbers_lose_their_hook_and_are_not_reported():
    lifted = parallel_loop(device="cpu")(define("def f(x):\n y = x / 2\n return y * y"))
    assert lifted(3) == 2.25
    assert (lifted.last_report.loops, instrumented(lifted).hook_set().active) == ([], set())


@pytest.mark.parametrize(
    ("heading", "statement"),
    [
        ("for x in b[0]", "a = a * x + np.sort(a)"),
        ("for x in reversed(b[1].tolist())", "a = a[::-1] - x"),
        ("for k, (x, y) in enumerate(zip(b, b[::-1]), 3)", "a = np.sort(a + x) * k - y"),
        ("for x in a[0]", "a += np.sort(a)[::-1] / x"),
        ("for x in [b, b.T.T, 2, None, 3]", "a = np.sort(a) + (1 if x is None else x)"),
    ],
)
def test_a_time_loop_may_go_through_an_array_or_a_list(device, heading, statement):
    source = f"def f(a, b):\n {heading}:\n  {statement}\n return a, x"
    assert fused(source, (reals(GRID), reals(GRID, 1)), device).launches >= 3


@pytest.mark.parametrize("k", [0, 2])
@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3):\n  a = b + (a if k > 1 else np.max([x * 2 for x in (a, b)], 0))",
        "for _ in range(3):\n  a[:] = a / 2 + (b if k > 1 else sum([a * 2, b * 3, a - b]))",
        "return either(a, b, k) + 1",
        "for _ in range(3):\n  a = either(a, b, k)\n return a",
    ],
)
def test_a_list_of_arrays_may_end_with_the_branch_that_made_it(body, k):
    either = """
def either(a, b, k):
 terms = [a * 2, b * 3]
 if k > 1:
  return terms[0] + 1
 return terms[1] - terms[0]
"""
    fused(f"def f(a, b, k):\n {body}\n{either}", (reals(GRID), reals(GRID, 1), k))


@pytest.mark.parametrize("k", [0, 2])
def test_a_list_of_arrays_that_outlives_its_branches_keeps_its_items(k):
    source = """
def f(a, b, k):
 terms = both(a, b, k)
 terms[0] += 1
 return terms[0] * terms[1]
def both(a, b, k):
 terms = [a * 2, b * 3]
 if k > 1:
  return terms
 terms[1] = terms[0]
 return terms
"""
    fused(source, (reals(GRID), reals(GRID, 1), k))


def test_a_wide_slice_that_is_broadcast_after_all_is_left_to_numpy():
    left("def f(a, b):\n return a[1:-1] * b[1:]", (reals(3), reals(9)), "raises")


def test_a_time_loop_of_large_arrays_is_not_analysed_as_a_kernel(monkeypatch):
    monkeypatch.setattr(code_cache.CodeCache, "job", None)
    source = "def f(a):\n for _ in range(3):\n  a[1:] = a[:-1] / 2 + a[1:] / 3"
    assert fused(source, (reals(1 << 18),)).launches == 6


def test_an_unsupported_statement_that_a_dry_run_misses_costs_only_itself():
    def f(x, n):
        labels = np.sqrt(x * 2).argmax(axis=1)
        means = np.array([x[labels == k].mean(axis=0) for k in range(n)])
        return labels, means

    lifted, arguments = parallel_loop(device="cpu")(f), (reals((200, 3)), 3)
    for _ in range(2):
        compare(f, lifted, arguments)
    assert "cpu" in {x.device for x in statements(lifted)}


def test_a_step_whose_helper_runs_in_order_is_typed_once(monkeypatch):
    monkeypatch.delattr("liftgpu.dispatch.strategy.Strategy.choose")
    helper = define("def f(p):\n for _ in range(200): p[1:] = p[:-1] / 2 + 1")
    f = define("def f(p):\n for _ in range(2):\n  relax(p)\n  p *= 0.5", relax=helper)
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, (reals(1 << 15),))
    assert [(x.device, x.launches) for x in statements(lifted)] == [("cpu", 4)]


def test_what_numpy_does_itself_lies_between_kernels(device):
    source = """
        def f(a, b):
            x, y = np.mgrid[0 : len(a), 0:3]
            z = np.linalg.solve(a @ a.T + 1, b * 2) + np.append(b[1:], b[:1])
            return np.sort(z[z > 0] - 1), x * y
    """
    assert fused(source, (reals((9, 9)), reals(9)), device).launches == 5


def test_numpy_cannot_write_through_out_behind_the_programs_back():
    source = "def f(a, b):\n a += 1\n np.cumsum(a, 0, None, b)\n return b + 1"
    left(source, (reals(), reals()), "`cumsum` with these arguments")


def test_an_error_comes_after_numpys_own_writes():
    left("def f(a, b):\n a *= 2\n a += b\n a[:] = 0", (reals(9), reals(8)), "raises")


def test_arguments_that_overlap_are_left_to_numpy():
    def arguments():
        return (both := reals())[1:], both[:-1]

    left("def f(a, b):\n a[:] = b * 2", arguments, "overlaps another")


def test_strict_raises_for_statements_that_cannot_be_compiled():
    lifted = parallel_loop(strict=True)(define("def f(a): return (a + 1).tobytes()"))
    with pytest.raises(LiftError, match=r"array statements cannot run in parallel\.\n.*`tobytes`"):
        lifted(reals())


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
@pytest.mark.parametrize("shape", [1000, (30, 40)])
def test_reductions_to_one_number(dtype, shape):
    source = "def f(a):\n b = a * a\n return b.sum(), b.mean(), b.max(), b.any(), b.argmin()"
    fused(source, ((reals(shape) - 2).astype(dtype),), rtol=1e-6)
