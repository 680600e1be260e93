"""Assertions about host programs."""

import numpy as np

from liftgpu import parallel_loop
from tests.support.harness import compare, define


def statements(lifted):
    return [entry for entry in lifted.last_report.loops if not entry.variable]


def fused(source, arguments, device="cpu", rtol=0.0, **namespace):
    """Assert NumPy's behaviour, from kernels in parallel. Return the report of the statements."""
    f = define(source, np=np, **namespace)
    lifted = parallel_loop(device=device)(f)
    assert not compare(f, lifted, arguments, rtol)
    (entry,) = (entry for entry in statements(lifted) if entry.launches)
    assert (entry.device, entry.parallel) == (device, True), str(lifted.last_report)
    return entry


def left(source, arguments, why):
    f = define(source, np=np)
    lifted = parallel_loop(device="cpu")(f)
    assert not compare(f, lifted, arguments)
    (entry,) = statements(lifted)
    assert entry.device == "python"
    assert why in entry.reason
