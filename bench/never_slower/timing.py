"""One program's times, each from a fresh process with an empty kernel cache."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.never_slower import decorated
from bench.never_slower.decorated import Call
from bench.never_slower.outcomes import is_same

# What makes a program a script, whose arguments are those of `decorated` but for the first.
_MAIN = """

import gc, pickle, sys, time

calls = []
for _ in range(1 + int(sys.argv[1])):
    arguments = setup()
    gc.collect()
    start = time.perf_counter()
    result = work(*arguments)
    calls.append((time.perf_counter() - start, result))
    del arguments
with open(sys.argv[2], "wb") as file:
    pickle.dump(calls, file)
"""
_RUNNERS = {"python": (), "liftgpu": ("-m", "liftgpu", "run")}

# For `first` and `warm`, the seconds of `python` and of `liftgpu`.
Times = dict[str, dict[str, float]]


class Failure(Exception):
    """A process failed, did not end in time, or gave another result than CPython."""


@dataclass(frozen=True)
class Method:
    repeats: int  # warm calls
    processes: int  # for the first call
    limit: float  # seconds for one process


def under_the_decorator(source: str, method: Method) -> Times:
    """The first call includes importing liftgpu and decorating."""
    runs = [
        _run((decorated.__file__,), source, repeats, method.limit)[1]
        for repeats in [method.repeats] + [0] * (method.processes - 1)
    ]
    _check([call for run in runs for calls in run for call in calls])
    firsts = zip(_RUNNERS, zip(*runs, strict=True), strict=True)
    return {
        "first": {name: _least([calls[0] for calls in each]) for name, each in firsts},
        "warm": {name: _least(calls[1:]) for name, calls in zip(_RUNNERS, runs[0], strict=True)},
    }


def as_a_script(source: str, method: Method) -> Times:
    """The first figure is that of a whole process which makes one call."""
    whole: dict[str, list[float]] = {name: [] for name in _RUNNERS}
    warm, results = {}, []
    for repeats in [0] * method.processes + [method.repeats]:
        for name, runner in _RUNNERS.items():
            seconds, calls = _run(runner, source + _MAIN, repeats, method.limit)
            results += calls
            if repeats:
                warm[name] = _least(calls[1:])
            else:
                whole[name].append(seconds)
    _check(results)
    return {"first": {name: min(times) for name, times in whole.items()}, "warm": warm}


def _run(runner: Sequence[str], source: str, repeats: int, limit: float) -> tuple[float, Any]:
    """Return the seconds of the process, and the calls that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        program, output = Path(folder, "program.py"), Path(folder, "calls")
        program.write_text(source, "utf-8")
        command = [sys.executable, *runner, str(program), str(repeats), str(output)]
        environment = {**os.environ, "LIFTGPU_CACHE_DIR": str(Path(folder, "cache"))}
        start = time.perf_counter()
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"It did not end in {limit:g} s.") from None
        seconds = time.perf_counter() - start
        if done.returncode:
            raise Failure(done.stderr.strip().rpartition("\n")[2] or f"Status {done.returncode}.")
        return seconds, pickle.loads(output.read_bytes())


def _least(calls: Sequence[Call]) -> float:
    return min(seconds for seconds, _ in calls)


def _check(calls: Sequence[Call]) -> None:
    """The first of the calls is CPython's."""
    if not all(is_same(result, calls[0][1]) for _, result in calls):
        raise Failure("Its result is not CPython's.")
