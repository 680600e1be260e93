"""NumPy as a rival, by guessed profiles. Nothing here depends on a clock."""

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.runtime.cost.pricing import estimate
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.workload import Repetition, Workload
from tests.support.harness import define, job_of

PYTHON, CPU = Profile("python", "", False, 2), Profile("cpu", "", False, 2)


def ones(*shapes, kind=float):
    return [np.ones(shape, kind) for shape in shapes]


def workload(body, count, *arrays):
    function = define(f"def f(n, a, b, c):\n for i in range(n): {body}", np=np)
    return Workload.of(job_of(parallel_loop("i")(function), count, *arrays), None)


def in_python(*loop):
    return estimate(workload(*loop), PYTHON).total


@pytest.mark.parametrize(
    ("kind", "parameter", "weight"),
    [
        (np.float64, "matrix product", 1),
        (np.float32, "matrix product", 0.5),
        (np.complex128, "matrix product", 4),
        (np.int64, "plain product", 1),
    ],
)
def test_a_product_of_matrices_costs_by_its_type(kind, parameter, weight):
    seconds = in_python("c[:] = a @ b", 10, *ones(*[(500, 500)] * 3, kind=kind))
    assert seconds == pytest.approx(10 * 500**3 * weight * PYTHON.cost(parameter), rel=0.2)


def test_a_product_with_a_vector_reads_the_matrix_once_in_either_order():
    a, b, c = ones((1500, 1500), 1500, 1500)
    once = a.nbytes * PYTHON.cost("vector product", a.nbytes)
    for body in ("c[:] = a @ b", "c[:] = b @ a"):
        assert in_python(body, 10, a, b, c) == pytest.approx(10 * once, rel=0.05)


def test_each_operation_is_one_call_however_often_a_sum_copies_it():
    def calls(body, length):
        return workload(body, 9, *ones((9, length), (9, length), 9)).plan.mixes[0].python["ufunc"]

    assert calls("c[i] = ((a[i] - b[i]) * a[i]).sum()", 20) == pytest.approx(5.5)
    assert calls("c[i] = (a[i] - b[i]).sum()", 20) == calls("c[i] = (a[i] - b[i]).sum()", 5)


def test_a_column_costs_more_than_a_row():
    arrays = ones((2000, 2000), 1, 2000)
    row, column = (in_python(f"c[i] = a[{x}].max()", 2000, *arrays) for x in ("i", ":, i"))
    assert column > 1.5 * row


@pytest.mark.parametrize(
    ("body", "count", "shapes"),
    [
        ("c[:] = c @ a", 60, [(600, 600), 1, (600, 600)]),
        ("c[i, : i + 1] = a[:, i] @ a[:, : i + 1]", 700, [(2000, 700), 1, (700, 700)]),
        ("c[:] = a @ c", 100, [(1000, 1000), 1, 1000]),
        ("c[:] = np.exp(c)", 100, [1, 1, 100_000]),
        ("c += a", 100, [100_000, 1, 100_000]),
    ],
)
def test_numpy_keeps_what_it_does_faster(body, count, shapes):
    found = workload(body, count, *ones(*shapes))
    assert estimate(found, PYTHON).total < estimate(found, CPU).total


@pytest.mark.parametrize(
    ("body", "count", "shapes"),
    [
        ("c[:] = c @ a", 10_000, [(4, 4), 1, (4, 4)]),
        ("c[i] = a[i] @ b[i]", 10_000, [(10_000, 3), (10_000, 3), 10_000]),
        ("c[i] = np.sum((a[i] - b[i]) ** 2)", 2000, [(2000, 300), (2000, 300), 2000]),
        ("c[:] = 0.5 * c + (a - b) * (a + b) - 2.0 * a", 1000, [2000] * 3),
    ],
)
def test_a_kernel_takes_small_arrays_and_fused_chains(body, count, shapes):
    found = workload(body, count, *ones(*shapes))
    assert estimate(found, PYTHON).total > 2 * estimate(found, CPU).total


@pytest.mark.parametrize("rates", [PYTHON, CPU])
def test_each_heavy_kernel_of_a_program_has_its_own_price(rates):
    loops = [f"def f(a, b):\n for i in range(999): b[i] = {x}" for x in ("a[i] @ a[i]", "a[i, 0]")]
    sums, copies = (job_of(define(x), *ones((999, 999), 999)) for x in loops)

    def kernel_seconds(job, *others):
        work = sum(x.sizes.work * times for x, times in [(job, 1), *others]) / job.sizes.work
        step = Repetition(1, 1, 0, work, heaviest=((job, 1), *others))
        return estimate(Workload.of(job, step), rates).kernel

    both = kernel_seconds(sums) + 500 * kernel_seconds(copies)
    assert kernel_seconds(sums, (copies, 500)) == pytest.approx(both)


def test_a_time_loop_over_large_arrays_streams_them_at_each_step():
    a, b, c = ones(*[4_000_000] * 3)
    found = workload("c[:] = 0.5 * c + a", 50, a, b, c)
    assert estimate(found, CPU).kernel > 50 * 2 * a.nbytes * CPU.cost("memory alone", a.nbytes)
