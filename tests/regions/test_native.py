"""Time loops whose steps the native driver runs."""

import math

import numpy as np
import pytest

from liftgpu import parallel_loop
from liftgpu.regions.native import program
from liftgpu.regions.native.tracer import Tracer
from tests.conformance.casebook import mismatch
from tests.support import step_generator
from tests.support.harness import define, observe

pytestmark = pytest.mark.usefixtures("any_size")

STEP = "for i in range(1, len(u) - 1): v[i] = (u[i - 1] + u[i + 1]) / 2"


def counting_played(monkeypatch):
    """Have each driver compiled at once. Return a list of the steps of each native run."""
    counts, play, is_ready = [], Tracer.play, program.NativeProgram.is_ready

    def counted(*arguments):
        counts.append((found := play(*arguments))[0])
        return found

    monkeypatch.setattr("liftgpu.regions.native.tracer.LEAST_DRIVEN_STEPS", 0)
    monkeypatch.setattr(program.NativeProgram, "is_ready", lambda *x, **_: is_ready(*x, wait=True))
    monkeypatch.setattr(Tracer, "play", counted)
    return counts


@pytest.fixture
def played(monkeypatch):
    return counting_played(monkeypatch)


def check_generated(seed, played, monkeypatch):
    """Return whether most steps were native."""
    f = define(source := step_generator.source(seed), np=np, math=math, State=step_generator.State)

    def outcome(function):
        return observe(function, step_generator.arguments())[0]

    def lifted():
        return parallel_loop("i", device="cpu", floats="exact")(f)

    played.clear()
    native = outcome(lifted())
    is_native = sum(played) > step_generator.STEPS / 3
    with monkeypatch.context() as patch:
        patch.setattr(Tracer, "begin_step", lambda *_: None)
        in_python = outcome(lifted())
    difference = mismatch(in_python, native, 0.0) or mismatch(outcome(f), native, 1e-9)
    assert not difference, f"{difference} with seed {seed}\n{source}"
    return is_native
