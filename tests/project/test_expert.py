"""The expert's CUDA C and its copies, run on the host behind a stand-in for the driver."""

import ctypes
import dataclasses
import re
import shutil
import subprocess

import pytest

from bench.checks import Case
from bench.peers.expert import pipeline, plans, source
from bench.peers.expert.entry import Expert
from bench.workloads import WORKLOADS
from liftgpu.runtime.devices import nvrtc
from tests.support.harness import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("expert")]

BY_NAME = {workload.name: workload for workload in WORKLOADS}
# These have several bands and tiles, and shapes that allow wide loads, as the full sizes do.
LARGER = {
    "mandelbrot": (260, 50),
    "life": (992, 1),
    "gemm": (260, 66, 16),
    "syrk": (260, 16),
    "jacobi_2d": (145, 340, 4),
    "heat_3d": (66, 22, 9, 3),
    "matrix_product": (260, 132, 32),
    "stencil": (261, 260),
    "convolution_2d": (270, 72, 7),
    "distances": (260, 66, 16),
}


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    kernels = set(re.findall(r"^KERNEL\(.*?\)\s(\w+)\(", source.text(), re.MULTILINE))
    kernels |= {f"{x}_{y}" for x in ("jacobi_2d", "heat_3d") for y in ("all", "fewer", "one")}
    text = (ROOT / "tests" / "support" / "cuda_driver.h").read_text() + source.text()
    text += "".join(f"ENTRY({name})\n" for name in sorted(kernels))
    library = tmp_path_factory.mktemp("expert") / "driver.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
    subprocess.run(["c++", *options, "-xc++", "-", "-o", library], input=text.encode(), check=True)
    card = pipeline.Card(ctypes.CDLL(library), workers=2)
    card.module = card.driver._handle
    return card


def check(workload, card):
    case = Case(workload, "sample")
    case.check("CPython", case.run(workload.function)[0])
    case.check("expert", case.run(Expert(workload.name, card).run)[0], fused=True)


def test_it_compiles_for_a_gpu():
    pytest.importorskip("cuda.bindings.nvrtc")
    assert nvrtc.build(source.text(), nvrtc.options(90, "fast"))


@pytest.mark.parametrize("name", BY_NAME)
def test_the_sample(name, card):
    check(BY_NAME[name], card)


@pytest.mark.parametrize("name", LARGER)
def test_several_bands_tiles_and_pieces(name, card, monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_PIECE_BYTES", 4096)
    check(dataclasses.replace(BY_NAME[name], sizes=[LARGER[name]]), card)


def test_a_kept_plan_sees_new_values(card):
    a, b = BY_NAME["dot"].arguments(100)
    run = Expert("dot", card).run
    first = run(a, b)
    a *= 2
    assert run(a, b) == 2 * first


def test_a_shape_that_a_kernel_is_not_written_for_is_refused(card):
    with pytest.raises(ValueError, match="an even length"):
        Expert("dot", card).run(*BY_NAME["dot"].arguments(101))


@pytest.mark.parametrize("most", [2, 3, 8])
def test_the_passes_of_a_time_loop_leave_both_arrays_right(most):
    for sweeps in range(2, 60, 2):
        found = plans.passes(sweeps, most)
        assert (sum(found), len(found) % 2, found[-1]) == (sweeps, 0, 1)
        assert set(found) <= {most, most - 1, 1}
