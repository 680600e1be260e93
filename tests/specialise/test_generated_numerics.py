"""Generated calls of numerical functions, against CPython."""

import contextlib

import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare
from tests.support.interpreted import interpreting
from tests.support.numerics import ROWS, loop_of
from tests.support.numerics_generator import program


def runs_in_a_kernel(seed, is_interpreted):
    """Assert CPython's behaviour, and return whether a kernel ran any iteration."""
    generated = program(seed)
    function, arguments = loop_of(generated.expression, **generated.arrays)
    lifted = parallel_loop("i", device="cpu")(function)
    try:
        with interpreting() if is_interpreted else contextlib.nullcontext():
            compare(function, lifted, arguments, generated.rtol)
    except AssertionError as error:
        error.add_note(f"seed {seed}: {generated.expression}")
        raise
    loop = lifted.last_report.loops[0]
    return loop.parallel and loop.replays < ROWS


@pytest.mark.slow
@pytest.mark.parametrize(("where", "usual"), [("interpreter", 30), ("cpu", 6)])
def test_programs_behave_as_in_cpython(where, usual, pytestconfig):
    count = pytestconfig.getoption("programs") or usual
    first = (2 * pytestconfig.getoption("seed") + (where == "cpu")) * count
    compiled = sum(runs_in_a_kernel(first + k, where == "interpreter") for k in range(count))
    assert compiled >= count / 2
