"""Optional libraries, whose rules are loaded only with them."""

import textwrap

import pytest

from tests.support.harness import python

PROGRAM = """
    import sys, types, liftgpu
    for name in ("numba", "pandas", "scipy.special", "scipy.stats"):
        {}

    @liftgpu.parallel_loop("i", device="cpu")
    def f(n):
        return [i * i for i in range(n)]

    print(f(4), f.last_report.loops[0].device, bool(sys.modules.get("pandas")))
"""


@pytest.mark.parametrize(
    ("statement", "has_pandas"),
    [
        ("pass", False),
        ("sys.modules[name] = None", False),
        ("sys.modules[name] = types.ModuleType(name)", True),
    ],
    ids=["not imported", "hidden", "unlike the real one"],
)
def test_other_loops_are_compiled_whatever_stands_for_a_library(statement, has_pandas):
    done = python("-c", textwrap.dedent(PROGRAM.format(statement)))
    assert done.stdout == f"[0, 1, 4, 9] cpu {has_pandas}\n"
