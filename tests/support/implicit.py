"""Running a function whose loop is a call, with and without liftgpu."""

from liftgpu import parallel_loop
from tests.support.harness import compare


def report_of(function, arguments, device="cpu", rtol=0.0, **options):
    """Assert CPython's behaviour, and return the report on the function's loops."""
    lifted = parallel_loop(device=device, **options)(function)
    assert not compare(function, lifted, arguments, rtol)
    return lifted.last_report


def offloaded(function, arguments, device="cpu", rtol=0.0, **options):
    """Assert the same, with each loop that was reached in parallel. Return the first's report."""
    report = report_of(function, arguments, device, rtol, **options)
    assert report.loops
    assert {(x.device, x.parallel) for x in report.loops} == {(device, True)}, str(report)
    return report.loops[0]


def left_to_cpython(function, arguments, why):
    (loop,) = report_of(function, arguments).loops
    assert (loop.device, loop.launches) == ("python", 0)
    assert why in loop.reason
