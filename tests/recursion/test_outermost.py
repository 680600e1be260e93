"""A decorated function's call to a recursion runs as a loop of one iteration."""

import pytest

from liftgpu import parallel_loop
from tests.support.harness import compare, define
from tests.support.interpreted import interpreting

SOURCE = """
def hanoi(n, moves, a=0, b=1, c=2):
    if n == 0:
        return 12 // len(moves[a])
    hanoi(n - 1, moves, a, c, b)
    moves[a][b] += 1
    return hanoi(n - 1, moves, c, b, a) + 1

def f(n, moves):
    return hanoi(n, moves, c=2), moves
"""


def run(moves, **options):
    f = define(SOURCE)
    lifted = parallel_loop(device="cpu", **options)(f)
    with interpreting():
        compare(f, lifted, (5, moves), rerun=False)
    (loop,) = lifted.last_report.loops
    return loop


@pytest.mark.bytecode
@pytest.mark.parametrize("strict", [False, True])
def test_it_runs_as_a_kernel(strict):
    loop = run([[0] * 3 for _ in range(3)], strict=strict)
    assert (loop.variable, loop.device, loop.replays) == ("hanoi", "cpu", 0)


def test_an_exception_comes_after_the_same_changes():
    assert run([[0] * 3, [], [0] * 3]).replays == 1


def test_the_calls_within_the_recursion_are_left_alone():
    hanoi = define(SOURCE, "hanoi")
    lifted = hanoi.__globals__["hanoi"] = parallel_loop(device="cpu")(hanoi)
    assert lifted(3, [[0] * 3 for _ in range(3)]) == 7
    assert not lifted.last_report.loops
