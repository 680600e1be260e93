"""Generated programs that work on text, against CPython."""

import contextlib

import pytest

from liftgpu import parallel_loop
from tests.support import text_generator
from tests.support.harness import compare, define
from tests.support.interpreted import interpreting


@pytest.mark.parametrize(
    ("is_interpreted", "count"),
    [(True, 4), pytest.param(False, 16, marks=pytest.mark.slow)],
    ids=["interpreter", "cpu"],
)
def test_generated_programs_with_text(is_interpreted, count, pytestconfig):
    count = pytestconfig.getoption("programs") or count
    first = (2 * pytestconfig.getoption("seed") + is_interpreted) * 1_000_000
    left = []
    for seed in range(first, first + count):
        source, arguments = text_generator.program(seed)
        lifted = parallel_loop("i", device="cpu")(f := define(source))
        with interpreting() if is_interpreted else contextlib.nullcontext():
            try:
                compare(f, lifted, arguments)
            except Exception as error:
                error.add_note(f"seed {seed}:\n{source}\n{arguments}")
                raise
        if not (loop := lifted.last_report.loops[0]).launches:
            left.append(f"{source}\n{loop.reason}")
    assert len(left) <= count // 8, "\n".join(left)
