"""Loops and temporary arrays whose length the data decide."""

import numpy as np
import pytest

from liftgpu.runtime.cost.pricing import estimate
from liftgpu.runtime.cost.profile import Profile
from liftgpu.runtime.cost.workload import Workload
from liftgpu.runtime.devices import registry
from liftgpu.runtime.launch.geometry import geometries
from tests.support.harness import in_parallel, job_of


def row_sums(starts, places, table, out):
    for i in range(len(out)):
        picked = table[places[starts[i] : starts[i + 1]]]
        out[i] = picked @ picked


def rows(count, mean):
    random = np.random.default_rng(0)
    starts = np.append(0, np.cumsum(random.poisson(mean, count)))
    return starts, random.integers(0, 999, starts[-1]), np.arange(999), np.zeros(count, int)


@pytest.mark.parametrize(("count", "mean"), [(20_000, 1), (20_000, 6)])
def test_short_rows_take_one_launch(count, mean):
    assert in_parallel(row_sums, rows(count, mean)).launches == 1


@pytest.mark.parametrize("mean", [3, 300])
def test_the_lengths_of_slices_are_sampled(mean):
    runs = Workload.of(job_of(row_sums, *rows(3000, mean)), None).runs
    assert runs[1:] == pytest.approx([mean, mean], rel=0.25)


def test_a_few_long_rows_are_shared_among_threads_and_can_be_stopped():
    job = job_of(row_sums, *rows(16, 50_000))
    (stage,) = geometries(job, registry.find("cpu"), 0, job.count)
    assert stage.groups == 16
    assert job_of(row_sums, *rows(8000, 1)).plan.polls


def test_cpu_has_a_slab_for_each_thread_and_not_for_each_group():
    job, cpu = job_of(row_sums, *rows(20_000, 6)), registry.find("cpu")
    (stage,) = geometries(job, cpu.alone, 0, job.count)
    assert stage.groups > 1
    assert stage.slab_bytes - stage.flag_bytes == stage.needs.slab_bytes


def test_a_gpu_with_room_for_few_slabs_is_priced_as_few_threads():
    gpu = Profile("cuda", "", True, 8)
    small, large = (Workload.of(job_of(row_sums, *rows(n, 4)), None) for n in (250, 250_000))
    assert estimate(large, gpu).kernel > 20 * estimate(small, gpu).kernel


def test_the_chunks_of_searches_that_end_early_are_priced():
    def first_above(table, out):
        for i in range(len(out)):
            for k in range(len(table)):
                if table[k] > 1:
                    out[i] = k
                    break

    cpu = Profile("cpu", "", False, 8)
    jobs = (job_of(first_above, np.arange(n), np.zeros(100_000, int)) for n in (100, 4_000_000))
    short, long = (estimate(Workload.of(job, None), cpu) for job in jobs)
    assert long.launches > 100 * cpu.cost("guard") > short.launches
