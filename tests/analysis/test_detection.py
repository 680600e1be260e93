"""The suite in `bench/loops`: each verdict against the oracle's, and each program with no marks."""

import pytest

from bench.detection import SUITES, agree, findings
from bench.loops.oracle import Kind
from liftgpu import parallel_loop
from tests.support.interpreted import interpreting

PROGRAMS = [program for suite in SUITES.values() for program in suite]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)


@each_program
@pytest.mark.slow
def test_no_false_accept_and_no_independent_loop_missed(program):
    with interpreting():
        for finding in findings(program, "cpu"):
            assert finding.right, finding
            assert not finding.is_false_accept, finding
            assert finding.handled is not None or finding.truth is not Kind.INDEPENDENT, finding


@each_program
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.slow
def test_with_no_marks_every_program_is_compiled(program, device):
    lifted = parallel_loop(device=device)(program.function)
    expected, got = program.arguments(), program.arguments()
    assert agree((program.function(*expected), expected), (lifted(*got), got))
    assert any(loop.device != "python" for loop in lifted.last_report.loops), lifted.last_report
