"""Generated programs under CPython, the reference interpreter and each device."""

import contextlib
import warnings
from collections import Counter

import pytest
from hypothesis import Phase, given, seed, settings

from liftgpu import LiftError, parallel_loop
from liftgpu.runtime import nvrtc
from tests.conftest import available
from tests.generator import programs
from tests.idiom_generator import idiomatic_programs
from tests.interpreted import interpreting
from tests.support import compare

QUICK = {"interpreter": 128, "cpu": 80, "opencl": 16, "cuda": 64}  # `make fuzz` has thousands
BATCHES = 8  # so that workers can share them


def batch_of(config, number, count, strategy=programs):
    def decorate(test):
        size = -(-count // BATCHES)
        phases = [Phase.generate, *[Phase.shrink] * bool(config.getoption("programs"))]
        test = settings(max_examples=size, phases=phases, report_multiple_bugs=False)(
            given(strategy())(test)
        )
        return seed(config.getoption("seed") * BATCHES + number)(test)

    return decorate


@pytest.mark.parametrize("number", range(BATCHES))
@pytest.mark.parametrize(
    "where", [pytest.param("interpreter", marks=pytest.mark.bytecode), "cpu", "opencl", "cuda"]
)
@pytest.mark.parametrize("strategy", [programs, idiomatic_programs], ids=["scalar", "idiomatic"])
def test_programs_behave_as_in_cpython(
    strategy, where, number, pytestconfig, record_property, request
):
    if number % 2:
        request.getfixturevalue("tuned")
    device = "cpu" if where == "interpreter" else available(where)
    tally = Counter()

    count = pytestconfig.getoption("programs") or QUICK[where] // (1 if strategy is programs else 2)

    @batch_of(pytestconfig, number, count, strategy)
    def check(program):
        function = program.function()
        lifted = parallel_loop(*program.marks, device=device)(function)
        with interpreting() if where == "interpreter" else contextlib.nullcontext():
            compare(function, lifted, program.arguments)
        loops = lifted.last_report.loops
        tally["programs"] += 1
        tally["in parallel"] += any(loop.parallel and loop.device == device for loop in loops)
        tally["in order"] += all(loop.device == "cpu" and not loop.parallel for loop in loops)
        tally["replayed"] += any(loop.replays for loop in loops)

    check()
    record_property("tally", (f"{where}, {strategy.__name__}", dict(tally)))
    assert tally["in parallel"] + tally["in order"] >= tally["programs"] / 2 or (
        tally["programs"] < 8 and strategy is not programs
    )


@pytest.mark.parametrize("number", range(4))
def test_cuda_source_compiles_with_no_gpu(number, pytestconfig, request):
    if number % 2:
        request.getfixturevalue("tuned")
    pytest.importorskip("cuda.bindings.nvrtc")
    built = []

    @batch_of(pytestconfig, BATCHES + number, 8 * BATCHES)
    def check(program):
        lifted = parallel_loop(*program.marks)(program.function())
        with contextlib.suppress(LiftError), warnings.catch_warnings(action="ignore"):
            source = lifted.kernel_source("cuda", *program.arguments())
            built.append(nvrtc.build(source, nvrtc.options(90, "close")))

    check()
    assert len(built) >= 4
    assert all(binary.startswith(b"\x7fELF") for binary in built)
