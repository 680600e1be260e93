"""Generated programs that take their items from generators and `itertools`, against CPython."""

import contextlib

import pytest

from liftgpu import parallel_loop
from tests.support import iterable_generator
from tests.support.harness import compare, define
from tests.support.interpreted import interpreting


@pytest.mark.parametrize(
    ("where", "quick"),
    [
        pytest.param("interpreter", 10, marks=pytest.mark.bytecode),
        pytest.param("cpu", 24, marks=pytest.mark.slow),
        pytest.param("opencl", 6, marks=pytest.mark.slow),
    ],
)
def test_generated_iterables(where, quick, request):
    count = request.config.getoption("programs") or quick
    first, compiled = 100_000 * request.config.getoption("seed"), 0
    device = "cpu" if where == "interpreter" else where
    for seed in range(first, first + count):
        source = iterable_generator.source(seed)
        function = define(source, **iterable_generator.NAMES)
        lifted = parallel_loop(device=device)(function)
        with interpreting() if where == "interpreter" else contextlib.nullcontext():
            try:
                compare(function, lifted, iterable_generator.arguments(seed), rtol=1e-12)
            except AssertionError as difference:
                pytest.fail(f"seed {seed}: {difference}\n{source}")
        compiled += any(loop.launches for loop in lifted.last_report.loops)
    assert compiled >= count // 3
