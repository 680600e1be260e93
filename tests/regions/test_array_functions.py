"""NumPy's functions in host programs: as kernels, with NumPy's bits and layouts."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.compiler.planning import Planner
from liftgpu.regions.library import Library
from liftgpu.specialise.host import products
from tests.support.harness import compare, define, in_parallel, integers, reals

pytestmark = pytest.mark.usefixtures("any_size")

GRID = 12, 10


@pytest.fixture
def given_to_numpy(monkeypatch):
    """The size of each array that a program hands to a function of NumPy's."""
    sizes, call = [], Library.call

    def noting(library, function, arguments):
        sizes.extend(x.size for x in arguments if isinstance(x, np.ndarray))
        return call(library, function, arguments)

    monkeypatch.setattr(Library, "call", noting)
    return sizes


def fused(body, arguments, device="cpu", rtol=0.0, **options):
    """Assert NumPy's results and layouts. Return the launches, which ran in parallel."""
    names = ", ".join("abcd"[: len(arguments)])
    f = define(f"def f({names}):\n    {body}", np=np)
    lifted = parallel_loop(device=device, **options)(f)
    assert not compare(described(f), described(lifted), arguments, rtol, rerun=False)
    (entry,) = (x for x in lifted.last_report.loops if not x.variable)
    assert (entry.device, entry.parallel) == (device, True), str(lifted.last_report)
    return entry.launches


def described(function):
    def call(*arguments):
        result = function(*arguments)
        found = result if isinstance(result, tuple) else [result]
        return result, [(x.strides, x.base is None) for x in found if isinstance(x, np.ndarray)]

    return call


def complexes(shape, dtype=complex, seed=0):
    return (reals(shape, seed) + 1j * reals(shape, seed + 5)).astype(dtype)


FUNCTIONS = [
    "np.concatenate((a + 1, b[2:], a.astype(np.int8)))",
    "np.concatenate([a, 2 * b[:, :3]], axis=-1)",
    "np.stack((a, a * b), 1)",
    "np.hstack((a[0] + 1, [1, 2], b[:, 1]))",
    "np.vstack((a[0] - 1, b))",
    "np.column_stack((a[:, 0] * 2, b, a[:, 1]))",
    "np.repeat(a, 3, axis=1) + 1",
    "(a[0] + b[1]).repeat(2)",
    "np.tile(a[0], (12, 1)) * b",
    "np.tile(a, 2) + 1",
    "np.meshgrid(a[0] + 1, b[:, 0], indexing='ij')",
    "np.pad(a * b, 2)",
    "np.pad(a.astype(np.int16) + 1, ((1, 0), (2, 3)), constant_values=2.5)",
    "np.pad(a + b, (1, 2), 'edge')",
    "np.pad(a + b, 9, mode='wrap')",
    "np.pad(a + b, 9, mode='reflect')",
    "np.diff(a * b, axis=0)",
    "np.diff(a > b)",
    "np.gradient(a)",
    "np.gradient(a.T.astype(np.float32), 0.1, b[0, 0])",
    "np.gradient(a, 2, axis=1)",
    "np.select([a > 6, b.T.T > 4], [a, 1], b)",
    "np.take(a, b[0].astype(int), axis=0) + 1",
    "a + np.trace(b)",
    "(a + b)[:, [0, 2]]",
    "np.real(a * 1j + b).conj() * 2",
]


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_a_function_is_a_kernel(expression, given_to_numpy):
    assert fused(f"return {expression}", [reals(GRID), reals(GRID, 1)])
    assert max(given_to_numpy, default=0) <= 10


def test_those_functions_run_on_every_device(device):
    body = f"return {', '.join(FUNCTIONS[k] for k in (0, 6, 8, 12, 15, 20, 21))}"
    assert fused(body, [reals(GRID), reals(GRID, 1)], device)


@pytest.mark.parametrize("expression", [FUNCTIONS[k] for k in (1, 3, 4, 7, 9, 13, 20, 21, 23)])
def test_a_function_serves_within_an_iteration(expression):
    source = f"""
        def f(left, right, out):
            for i in range(len(out)):
                a, b = left[i], right[i]
                out[i] = np.max({expression}) - ({expression}).flatten()[7]
    """
    in_parallel(define(source, np=np), [reals((5, *GRID)), reals((5, *GRID), 1), np.zeros(5)])


@pytest.mark.parametrize(
    "expression",
    [
        "np.concatenate((a + 1, b[:, 1:]))",
        "np.concatenate((a.T + 1, b.T))",
        "np.vstack((a + 1, np.broadcast_to(b[0], a.shape)))",
        "np.repeat(a + 1, -1, axis=0)",
        "np.pad(a + 1, 12, 'reflect')",
        "np.pad(a.T + 1, 1)",
        "np.tile(a + 1, 2)",
        "np.gradient(a[:1] + 1)",
        "np.pad(a + 1, np.uint8(2))",
        "np.pad(a + 1, ())",
        "(a + 1).ravel().base is None",
        "(a + 1)[:, [0, 2]], (a + 1)[1:, [True, False] * 5], (a + 1)[:, []]",
        "np.real(a) is a, a.conj() is a, np.imag(a + 1j), np.rot90(a + 1, 3)",
    ],
)
def test_other_arguments_get_numpys_result_or_error(expression):
    f = define(f"def f(a, b):\n    return {expression}", np=np)
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(described(f), described(lifted), [reals(GRID), reals(GRID, 1)], rerun=False)


# Counting and searching


@pytest.mark.parametrize(
    "expression",
    [
        "np.histogram(a, 7)",
        "np.histogram(np.round(a), bins=16, range=(1, 9))",
        "np.histogram(a * 0, 4, weights=np.floor(a))",
        "np.bincount(b)",
        "np.bincount(b, weights=np.floor(a), minlength=50)",
        "np.searchsorted(c, np.round(a))",
        "np.searchsorted(c, np.where(b > 3, np.round(a), np.nan), side='right')",
        "np.interp(np.where(b > 3, np.round(a, 1), np.nan), c, c * c)",
    ],
)
def test_counting_and_searching_are_kernels(device, expression, given_to_numpy):
    table = np.array([2.0, 2.5, 3.0, 3.0, 4.75, 6.0, 8.0])
    assert fused(f"return {expression}", [reals(900), integers(0, 20, 900), table], device)
    assert max(given_to_numpy, default=0) < 10


@pytest.mark.parametrize(
    "expression",
    [
        "np.histogram(a / (a - a), 7)",
        "np.histogram(a, 0)",
        "np.histogram(a, 3, weights=a[1:])",
        "np.bincount(b - 1)",
        "np.searchsorted(a, a + 1)",
        "np.interp(a + 1, a, a)",
        "np.interp(a, np.sort(a), a * np.inf)",
    ],
)
def test_odd_tables_and_counts_are_left_to_numpy(expression):
    f = define(f"def f(a, b):\n    return {expression}", np=np)
    assert not compare(f, parallel_loop(device="cpu")(f), [reals(90), integers(0, 20, 90)])


# Masks


@pytest.mark.parametrize(
    "body",
    [
        "m = a > 4; a[m] = np.sqrt(b[m]) + a[m] ** 2",
        "a[a > 4] = 1 / a[a > 4]",
        "a[b < a] += 2",
        "b[a > 4] -= abs(a[a > 4])",
        "picked = a[a < b]; return picked.max(), np.min(picked * 2), len(picked)",
    ],
)
def test_what_a_mask_picks_stays_in_place(device, body, given_to_numpy):
    assert fused(body, [reals(GRID), reals(GRID, 1)], device)
    assert max(given_to_numpy, default=0) <= GRID[0]


@pytest.mark.parametrize("kind", [np.float64, np.float32])
@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.norm(a - b)",
        "np.linalg.norm(a.T + 1j * b.T)",
        "np.linalg.norm(a * b, axis=1)",
        "np.allclose(a, b), np.allclose(a, a + 1e-7, atol=1e-3), np.allclose(a * np.inf, np.inf)",
        "np.isclose(a, b, 0.2), np.isclose(a * np.nan, b)",
        "np.count_nonzero(a > b) + 1",
        "np.var(a - b), (a * b).std(ddof=1)",
        "np.vdot(a, b + 1), np.vdot(a + 1j, b - 1j)",
        "a.ravel() @ (2 * b).ravel()",
    ],
)
def test_tests_of_convergence_keep_their_arrays(device, expression, kind, given_to_numpy):
    arguments = [reals((6, 300), seed).astype(kind) for seed in range(2)]
    fused(f"return {expression}", arguments, device, rtol=20 * np.finfo(kind).eps)
    assert max(given_to_numpy, default=0) <= 6 * 300 / 16


@pytest.mark.parametrize("length", [9, 143, 144, 300, 1055, 4159])
@pytest.mark.parametrize("kind", [np.float64, np.float32, np.complex64, np.int8])
def test_partial_sums_take_every_element_once(device, length, kind):
    a = integers(-9, 9, (3, length)).astype(kind)  # whose sums are exact in any order
    fused("return (a * 2).sum(), np.sum(a[0] + 1), a.T.sum(0), np.mean(-a, axis=-1)", [a], device)


def test_a_few_long_sums_are_split():
    arguments, body = [reals((5000, 3))], "return (a * a).sum(axis=0)"
    assert fused(body, arguments, rtol=1e-14) == 2
    assert fused(body, arguments, floats="exact") == 1


def test_an_inner_product_of_arrays_that_differ_in_shape():
    fused("return np.vdot(a + 1, b)", [reals((6, 300)), reals((300, 6))], rtol=1e-14)


@pytest.mark.parametrize(
    "body", ["m = a[:, 0] > 4; b[m] = a[m] * 2", "b *= a; b[a[:, 0].astype(int), 1:] = 0"]
)
def test_a_scatter_whose_order_cannot_matter_runs_in_parallel(device, body, monkeypatch):
    monkeypatch.setattr(Planner, "in_order", None)
    fused(body, [reals(GRID), reals(GRID, seed=1)], device)


@pytest.mark.parametrize(
    "expression",
    ["a.transpose(1, 0, 2).reshape(5, -1)", "(a * 2).transpose(2, 1, 0).reshape(2, 60)"],
)
def test_a_reshape_that_has_to_copy_is_in_c_order(expression):
    fused(f"b = {expression}; return b + 1, (b / 3).sum(axis=0)", [reals((4, 5, 6))])


def test_a_mask_for_some_axes_is_assigned_through():
    f = define("def f(a, m):\n    kept = a[m, :][:, [2, 0, 1]]; a *= 2; a[m, :] = kept")
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, [reals((*GRID, 3)), reals(GRID, 1) > 5])
    assert [x.device for x in lifted.last_report.loops] == ["cpu"]


def test_the_mean_of_a_selection(given_to_numpy):
    fused("return a[a < b].mean(), a[b > 2].sum()", [reals(GRID), reals(GRID, 1)], rtol=1e-14)
    assert max(given_to_numpy) <= GRID[0]


@pytest.mark.parametrize(
    "body",
    [
        "m = a > 4; v = b[m]; b += 1; a[m] = v",
        "m = a > 4; v = b[m]; m[0] = False; return v.max(), a + 1",
        "v = a[a > 4]; w = v; v += 1; return w.max(), a + 1",
        "a[a > 4] = b[a > 5]",
        "m = a > 4; a[::-1][m] = a[m] + 1",
        "return (a + 1)[a > 99].max()",
        "return (a + 1)[a > 99].mean(), (-0.0 * a)[a > 0].sum()",
        "a.astype(int)[a > 4] += 0.5",
    ],
)
def test_a_selection_is_a_copy_made_at_once(body):
    f = define(f"def f(a, b):\n    {body}", np=np)
    assert not compare(f, parallel_loop(device="cpu")(f), [reals(GRID), reals(GRID, 1)])


# Products of complex numbers


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("length", [9, 40_000])
def test_complex_products_have_numpys_bits(device, dtype, length):
    body = (
        "named = b + 1; b *= a; "
        "return a * named, a * (b + 1), (a + 1) * (b + 1), (0.3 + 0.7j) * (b + 1), "
        "a[0] * (b - 1), a**2, np.square(b), np.multiply(a, b + 1), a[:4, None] * (b + 1), "
        "a * np.asarray(b + 1), a * (b + 1).ravel(), a * b.conj()"
    )
    assert fused(
        body, [complexes(length, dtype), complexes(length, dtype, 1)], device, floats="exact"
    )


def test_the_absolute_value_of_special_complex_numbers(device):
    parts = np.array([0.0, -0.0, 3.0, -4.0, 1e-320, 1e308, np.inf, -np.inf, np.nan])
    numbers = np.array([complex(x, y) for x in parts for y in parts])
    assert fused("return abs(a)", [numbers], device, rtol=4e-16)


@pytest.mark.parametrize("body", ["a[:1] *= b[:1]", "b[:] = a[::-1] * b", "b[:] = a**2.0"])
def test_complex_products_in_numpys_plain_loop(body):
    f = define(f"def f(a, b):\n    b += 1; {body}")
    for seed in range(4):
        arguments = [complexes(50, np.complex64, seed), complexes(50, np.complex64, 9)]
        assert not compare(f, parallel_loop(device="cpu")(f), arguments)


# Views and products


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3): a = np.concatenate((a[1:] * 2, a[:2]))",
        "for _ in range(3): a = np.sort(a) @ b[:10, :10] / 9",
        "a = a[2:] + 1 if a[0, 0] > 0 else np.cumsum(a, 0)",
    ],
)
def test_a_helper_may_leave_an_array_of_any_length(device, body):
    helper = define(f"def f(a, b):\n    {body}\n    return a", np=np)
    f = define(
        "def f(a, b):\n    kept = helper(a, b)\n    return kept, kept[:4], kept * 2", helper=helper
    )
    lifted = parallel_loop(device=device, floats="exact")(f)
    assert not compare(described(f), described(lifted), [reals(GRID), reals(GRID, 1)], rerun=False)
    assert [x.device for x in lifted.last_report.loops] == [device]


def test_an_array_may_be_written_once_its_reshaped_view_has_been_read(device):
    assert fused(
        "a[:] = (a.reshape(10, 12) * b.T).reshape(12, 10)",
        [reals(GRID), reals((12, 10), 1).T.copy().T],
        device,
    )


@pytest.mark.parametrize(
    "body",
    [
        "v = a.ravel(); a += 1; return v * 2",
        "v = a.reshape(10, 12).reshape(-1); a[0] = 0; return v * 2",
        "v = c.real.reshape(-1); c += 1; return v * 2",
        "v = a.ravel() if a[0, 0] > 0 else a[0] * 1; a += 1; return v * 2",
        "return helper(a)",
    ],
)
def test_a_reshaped_view_sees_later_stores(body):
    source = f"""
        def f(a, c):
            {body}

        def helper(a):
            v, total = a.ravel(), 0.0
            for k in range(3):
                total = total + v[k] + np.sort(v)[0]
                a *= 2
            return total
    """
    f = define(source, np=np)
    assert not compare(f, parallel_loop(device="cpu")(f), [reals(GRID), complexes(GRID)])


@pytest.mark.parametrize("expression", ["(2 * a) @ b[0]", "np.dot(b[:, 0] + 1, a * b)"])
@pytest.mark.parametrize("least", [4, 99])
def test_a_product_with_a_vector_fuses_its_matrix(
    device, expression, least, given_to_numpy, monkeypatch
):
    monkeypatch.setattr(products, "LEAST_RESULTS", least)
    assert fused(f"return {expression}", [reals(GRID), reals(GRID, 1)], device, rtol=1e-14)
    assert bool(given_to_numpy) == (least == 99)


WINDOWS = "np.lib.stride_tricks.sliding_window_view"


@pytest.mark.parametrize(
    "body",
    [
        "return np.expand_dims(a, (0, 2)).squeeze() * np.atleast_2d(a[0]) + a.mT.T",
        "return np.broadcast_to(a[:, 0], a.T.shape) * a.T, np.broadcast_to(a[0], (2, 10))",
        f"return {WINDOWS}(a, (3, 2)).sum(axis=(2, 3)), {WINDOWS}(a[0], 4).mean(-1)",
        "b, c, d = np.array_split(a, 3, axis=1); return b * 2, c * d, np.vsplit(a, [5])[1]",
        "b = a * 2; return np.ascontiguousarray(b) is b, np.ascontiguousarray(b.T), a.diagonal()",
        "return a + np.finfo(a.dtype).eps * np.ndim(a) + a.dtype.type(np.iinfo('i2').max)",
        "b = np.ones(a.shape, order='F') * 2; np.fill_diagonal(b, 0); return b",
        "b = a * 2; np.copyto(b, a[0], where=a > 0); np.clip(b, 0, 1, out=a); return b",
        "b = a.astype(int); return np.einsum('ij,ij->j', b, b), np.einsum('i,j', a[0], a[1])",
        "np.sum(a[1:] * 2, axis=0, out=a[0]); np.putmask(a, a > 1, 0)",
    ],
)
def test_views_descriptions_and_updates_need_no_call_to_numpy(body, given_to_numpy):
    assert fused(body, (reals(GRID),))
    assert not given_to_numpy


@pytest.mark.parametrize(
    "body",
    [
        "return np.cumsum(np.broadcast_to(a, (4, len(a))), 0) * 2",
        "b = a.astype(np.int64, copy=False); b[0] = 5; return b * 2 + 1",
        "return np.einsum('i,i- >i', a, a) + 1",
    ],
)
def test_what_a_kernel_could_not_match_is_left_to_numpy(body):
    f = define(f"def f(a):\n    {body}", np=np)
    lifted = parallel_loop(device="cpu")(f)
    compare(described(f), described(lifted), (np.arange(6, dtype=np.longlong),))
    assert not any(x.launches for x in lifted.last_report.loops)


def test_select_of_a_number_whose_class_depends_on_the_path():
    def f(a, out):
        for i in range(len(a)):
            out[i] = np.select([a[i] > 6, a[i] > 3], [a[i], 1 if i % 2 else 0.5])

    in_parallel(f, (integers(0, 9, GRID), reals(GRID)))
