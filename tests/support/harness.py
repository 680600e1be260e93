"""Running a function with and without liftgpu, side by side."""

import copy
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from liftgpu import LiftWarning, parallel_loop
from liftgpu.decorated.function import decorated
from liftgpu.dispatch import levels
from liftgpu.entry.instrumented import Captured
from liftgpu.runtime.devices.device import Accelerator
from tests.conformance.casebook import Outcome, mismatch

ROOT = Path(__file__).parents[2]


def reals(shape=500, seed=0):
    return np.random.default_rng(seed).uniform(1.0, 9.0, shape)


def integers(low, high, shape=500, dtype=np.int64):
    return np.random.default_rng(1).integers(low, high, shape, dtype)


def observe(function, arguments):
    """What a caller can see afterwards, and liftgpu's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = Outcome(function(*arguments), None, arguments)
        except Exception as error:
            outcome = Outcome(None, (type(error), str(error)), arguments)
    return outcome, [str(w.message) for w in caught if w.category is LiftWarning]


def compare(function, lifted, arguments, rtol=0.0, rerun=True):
    """Assert that both behave alike. Arguments that share memory come from a function.

    Where the first call leaves a cached launch, a second follows it.
    """
    make = arguments if callable(arguments) else lambda: copy.deepcopy(arguments)
    expected, _ = observe(function, make())
    actual, warned = observe(lifted, make())
    difference = mismatch(expected, actual, rtol)
    assert difference is None, difference
    if rerun and launch_caches(lifted):
        state = decorated(lifted)
        first, report = state._thread.call, lifted.last_report
        again, more = observe(lifted, make())
        difference = mismatch(actual, again, rtol if adds_floats_atomically(lifted) else 0.0)
        assert difference is None, f"in a second call: {difference}"
        if all(mark.options.device != "auto" for mark in state.marks):
            assert placed(lifted.last_report) == placed(report)
        warned += more
        state._thread.call = first
    return warned


def placed(report):
    return [(loop.variable, loop.device, loop.parallel) for loop in report.loops]


def instrumented(function):
    return (state := decorated(function)) and state.instrumented


def launch_caches(lifted):
    configs = getattr(instrumented(lifted), "_configs", {}).values()
    return [
        x for config in configs for each in config.inline_cache.values() for x in each.launch_caches
    ]


def adds_floats_atomically(lifted):
    """On an accelerator, such sums into an array's elements have no fixed order."""
    caches = (x for x in launch_caches(lifted) if isinstance(x._first.decision.device, Accelerator))
    return any(update.array.type.is_float for x in caches for update in x._plan.updates)


def in_parallel(function, arguments, marks="i", device="cpu", *, replays=0, rtol=0.0, **options):
    """Assert CPython's behaviour, from every marked loop in parallel. Return the first's report."""
    lifted = parallel_loop(*marks.split(), device=device, **options)(function)
    warned = compare(function, lifted, arguments, rtol)
    loops = lifted.last_report.loops
    assert loops
    assert [(loop.device, loop.parallel) for loop in loops] == [(device, True)] * len(loops), str(
        lifted.last_report
    )
    assert not warned
    assert loops[0].launches > 0
    assert replays is None or loops[0].replays == replays
    return loops[0]


def in_order(function, arguments, why, marks="i", device="cpu", **options):
    """Assert CPython's behaviour, compiled for `cpu`, with one warning that gives the reason."""
    lifted = parallel_loop(*marks.split(), device=device, **options)(function)
    (warning,) = compare(function, lifted, arguments)
    loop = lifted.last_report.loops[0]
    assert (loop.device, loop.parallel) == ("cpu", False), str(lifted.last_report)
    assert why in loop.reason
    assert why in warning
    return loop


def declined(function, arguments, why, marks="i", **options):
    """Assert CPython's behaviour, from CPython itself, with one warning that gives the reason."""
    lifted = parallel_loop(*marks.split(), device="cpu", **options)(function)
    (warning,) = compare(function, lifted, arguments)
    loop = lifted.last_report.loops[0]
    assert (loop.device, loop.parallel, loop.launches) == ("python", False, 0)
    assert why in loop.reason
    assert why in warning
    return warning


def job_of(function, *arguments, marks="i"):
    """What the dispatcher would make of the function's first marked loop, as one kernel."""
    jobs = []

    def observe(site, found):
        if found and found[0].usage is not None:  # while its managed arrays are still there
            jobs.extend(found)
            raise Captured

    state = decorated(function) or decorated(parallel_loop(*marks.split())(function))
    with mock.patch.object(levels, "prefers_program", return_value=False):
        state._for_a_rehearsal().rehearse(arguments, {}, observe)
    return jobs[0]


def define(source, name="f", **namespace):
    """A function that has no source file."""
    exec(textwrap.dedent(source), namespace)
    return namespace[name]


def python(*arguments, check=True, timeout=300, **environment):
    """Run another interpreter. An environment variable that is None is removed."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
