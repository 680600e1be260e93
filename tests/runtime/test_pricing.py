"""What the model counts in a loop, and how it prices that. Nothing here depends on a clock."""

import math

import numpy as np
import pytest

from bench import programs, scientific
from liftgpu import to_device
from liftgpu.runtime.cost.pricing import estimate
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.devices import registry
from tests.support.harness import define, integers, job_of, reals

CPU, GPU = Profile("cpu", "", False, 8), Profile("cuda", "", True, 8)


def workload(function, *arguments, marks="i"):
    return Workload.of(job_of(function, *arguments, marks=marks), None)


def flat(body, *arrays):
    names = ", ".join("abc"[: len(arrays)])
    return workload(define(f"def f({names}):\n for i in range(len(a)): {body}", math=math), *arrays)


def test_operations_are_counted_by_kind():
    (mix,) = flat("b[i] = math.sin(a[i]) / 3.0 + math.exp(i * 0.5)", reals(), reals()).plan.mixes
    assert (mix.native["trigonometric"], mix.native["exponential"], mix.native["divide"]) == (
        1,
        1,
        1,
    )
    assert (mix.python["load"], mix.python["store"], mix.python["operation"]) == (1, 1, 3)


def test_what_a_loop_does_not_change_is_not_charged_to_it():
    def f(a, out):
        for i in range(len(a)):
            for j in range(100):
                out[i, j] = math.sin(a[i]) * j

    outer, inner = workload(f, reals(), reals((500, 100))).plan.mixes
    assert (outer.native["trigonometric"], inner.native["trigonometric"]) == (1, 0)
    assert (outer.python["function"], inner.python["function"]) == (0, 1.5)


def test_a_triangle_has_half_of_a_squares_iterations():
    def f(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = 1

    assert workload(f, reals((400, 400))).runs == pytest.approx((1, 199.5), abs=1)


def test_streaming_is_bound_by_memory_and_mathematics_by_computing():
    a = np.empty(4_000_000)
    light, heavy = (estimate(flat(x, a), CPU) for x in ("a[i] += 1", "a[i] = math.atan(a[i])"))
    assert light.memory > light.compute
    assert heavy.compute > light.kernel
    assert heavy.memory == 0


def test_a_stride_costs_by_its_bytes():
    def seconds(columns):
        return estimate(
            flat("b[i] = a[i, 0] * 2", np.empty((500_000, columns)), np.empty(500_000)), CPU
        ).compute

    assert seconds(2) == seconds(3) < seconds(16) / 1.5


def test_each_part_appears_where_it_is_due():
    a = np.empty(200_000)
    plain, checked = flat("b[i] = a[i]", a, a.copy()), flat("b[i] = 1 / float(a[i])", a, a.copy())
    strided = flat("b[i] = a[i]", np.empty(400_000)[::2], a)
    assert estimate(plain, CPU).checkpoints == 0 < estimate(checked, CPU).checkpoints
    assert estimate(plain, GPU).packing == 0 < estimate(strided, GPU).packing
    assert estimate(plain, GPU).launches == 0 < estimate(checked, GPU).launches
    assert estimate(plain, CPU).copies == 0
    assert estimate(plain, GPU).copies == pytest.approx(
        a.nbytes * (GPU.cost("upload", a.nbytes) + GPU.cost("download", a.nbytes))
    )


def test_the_copies_of_a_prepared_launch_share_one_latency():
    short = flat("c[i] = a[i] + b[i]", *(np.empty(100) for _ in "abc"))
    copies = estimate(short, GPU).copies
    assert copies == pytest.approx(2400 * GPU.cost("recopy", 2400), rel=0.01)
    assert copies < 800 * GPU.cost("upload", 800)


def test_large_copies_overlap_each_other_and_the_kernels():
    large = flat("b[i] = a[i]", *(np.empty(1 << 25) for _ in "ab"))
    apart = sum((1 << 28) * GPU.cost(name, 1 << 28) for name in ("upload", "download"))
    assert estimate(large, GPU).copies < 0.8 * apart


def test_a_managed_array_is_copied_only_to_other_devices():
    device = registry.find("opencl")
    resident = flat("a[i] += 1", to_device(np.zeros(100_000), "opencl"))
    assert estimate(resident, GPU, device).copies == 0 < estimate(resident, GPU).copies


def test_resizing_grows_only_the_arrays_that_the_loop_moves_through():
    found = workload(scientific.convolution, reals(1030), reals(31), reals(1000)).resized(3000)
    assert {x.array.name: x.touched // 8 for x in found.usage} == {
        "signal": 3030,
        "taps": 31,
        "out": 3000,
    }


def test_trip_counts_from_an_array_are_sampled():
    starts = np.append(0, np.cumsum(integers(0, 81, 5000)))
    arguments = starts, np.zeros(starts[-1], int), np.ones(starts[-1]), reals(), np.zeros(5000)
    assert workload(scientific.sparse_product, *arguments).runs[1] == pytest.approx(40, rel=0.15)


def test_the_steps_to_an_exit_are_sampled():
    programs.mandelbrot(200, out := np.zeros((120, 120), np.int32))
    found = workload(programs.mandelbrot, 200, np.zeros((1200, 1200), np.int32), marks="y x")
    assert found.runs[2] / found.runs[1] == pytest.approx(out.mean() + 1, rel=0.25)


def test_a_while_loop_is_sampled():
    scientific.collatz(out := np.zeros(20_000, int))
    assert workload(scientific.collatz, out).runs[1] == pytest.approx(out.mean(), rel=0.2)


@pytest.mark.parametrize(
    "body",
    [
        "while a[i] > 0: a[i] -= 1",
        "for k in range(9):\n   for j in range(a[i]):\n    if j == 9999: break\n    a[i] += 1",
        "x = [0, 0]; x[1] = a[i]\n  while x[1]: x[1] -= 1",
        "x = 3\n  while a[i]: x *= x; a[i] = x != 0",
        "while a[i + 400] or 1 // a[i]: pass",
    ],
)
def test_sampling_ends_and_changes_nothing(body):
    job = job_of(
        define(f"def f(a):\n for i in range(len(a)):\n  {body}"), a := integers(0, 50), marks=""
    )
    assert all(0 <= runs < math.inf for runs in Workload.of(job, None).runs)
    assert np.array_equal(job.arrays[0], a)


def test_sampling_sees_its_own_stores():
    f = define("def f(a):\n for i in range(len(a)):\n  while a[i] > 0: a[i] -= 1")
    assert workload(f, np.full(100, 30)).runs[1] == 31
