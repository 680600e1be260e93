"""One program's times, from fresh processes with empty kernel caches.

A shared machine's speed drifts by far more than the bound. So for warm calls there is a process for
each mode, they take turns, and each call is compared with CPython's of the same round.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.never_slower.bounds import MODES
from bench.never_slower.outcomes import is_same

# What makes a program a script, which makes a call for each line that it reads.
_MAIN = """

import gc, pickle, sys, time
from bench.never_slower.decorated import decorate as _decorate

_results = []
while sys.stdin.readline():
    _arguments = setup()
    gc.collect()
    _start = time.perf_counter()
    if sys.argv[1] == "decorator" and not _results:
        _decorate(sys.modules[__name__])
    _result = work(*_arguments)
    print(time.perf_counter() - _start, flush=True)
    _results[1:] = [_result]
    del _arguments
with open(sys.argv[2], "wb") as _file:
    pickle.dump(_results, _file)
"""
_PYTHON = "python"
_MOST_ROUNDS = 3  # times the least number
_ROOT = Path(__file__).parents[2]

# For `first` and `warm`, the seconds of `python` and of `liftgpu`.
Times = dict[str, dict[str, float]]


class Failure(Exception):
    """A process failed, did not end in time, or gave another result than CPython."""


@dataclass(frozen=True)
class Method:
    repeats: int  # rounds of warm calls, at least
    processes: int  # for the first call
    limit: float  # seconds for one call
    bound: float  # on a warm call's ratio. There are more rounds while it is unclear if that holds.


def measure(source: str, method: Method) -> dict[str, Times]:
    """Return the times of each mode."""
    firsts = [_first_calls(source, method) for _ in range(method.processes)]
    rounds = _warm_calls(source, method)
    plain = statistics.median(x[_PYTHON] for x in rounds)
    return {
        mode: {
            "first": {name: min(x[mode][name] for x in firsts) for name in (_PYTHON, "liftgpu")},
            "warm": {_PYTHON: plain, "liftgpu": plain * statistics.median(_ratios(rounds, mode))},
        }
        for mode in MODES
    }


def _first_calls(source: str, method: Method) -> Times:
    """The decorator's includes importing liftgpu. That of `run` is the whole process's time."""
    calls, wholes, results = {}, {}, []
    for mode in (_PYTHON, *MODES):
        with _started(source, mode, method.limit) as worker:
            calls[mode] = worker.call()
            results += worker.finish()
            wholes[mode] = time.perf_counter() - worker.start
    _check(results)
    times = zip(MODES, (calls, wholes), strict=True)
    return {mode: {_PYTHON: x[_PYTHON], "liftgpu": x[mode]} for mode, x in times}


def _warm_calls(source: str, method: Method) -> list[dict[str, float]]:
    with contextlib.ExitStack() as stack:
        modes = [_PYTHON, *MODES]
        workers = {x: stack.enter_context(_started(source, x, method.limit)) for x in modes}
        for worker in workers.values():
            worker.call()
        rounds: list[dict[str, float]] = []
        while len(rounds) < method.repeats or (
            len(rounds) < _MOST_ROUNDS * method.repeats
            and not all(_is_clear(_ratios(rounds, mode), method.bound) for mode in MODES)
        ):
            rounds.append({mode: workers[mode].call() for mode in modes})
            modes.reverse()
        _check([result for worker in workers.values() for result in worker.finish()])
    return rounds


def _ratios(rounds: Sequence[dict[str, float]], mode: str) -> list[float]:
    return [x[mode] / x[_PYTHON] for x in rounds]


def _is_clear(ratios: Sequence[float], bound: float) -> bool:
    """Whether a sign test puts their median on one side of the bound, by two standard errors."""
    above = sum(x > bound for x in ratios)
    return abs(above - len(ratios) / 2) >= math.sqrt(len(ratios))


def _check(results: Sequence[Any]) -> None:
    """The first of the results is CPython's."""
    if not all(is_same(result, results[0]) for result in results):
        raise Failure("Its result is not CPython's.")


class _Worker:
    def __init__(self, folder: Path, mode: str, limit: float) -> None:
        self._folder, self._limit = folder, limit
        runner = ["-m", "liftgpu", "run"] if mode == "run" else []
        arguments = [str(folder / "program.py"), mode, str(folder / "results")]
        settings = {"LIFTGPU_CACHE_DIR": str(folder / "cache"), "PYTHONHASHSEED": "0"}
        settings["PYTHONPATH"] = os.pathsep.join([str(_ROOT), os.environ.get("PYTHONPATH", "")])
        self.start = time.perf_counter()
        with open(folder / "errors", "wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, *runner, *arguments],
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )

    def call(self) -> float:
        assert self.process.stdin and self.process.stdout
        timer = threading.Timer(self._limit, self.process.kill)
        timer.start()
        try:
            self.process.stdin.write(b"\n")
            return float(self.process.stdout.readline())
        except (OSError, ValueError):
            raise self._failure() from None
        finally:
            timer.cancel()

    def finish(self) -> list[Any]:
        """Return the results of its first and last calls."""
        self.process.communicate()
        if self.process.returncode:
            raise self._failure()
        return list(pickle.loads((self._folder / "results").read_bytes()))

    def _failure(self) -> Failure:
        error = (self._folder / "errors").read_text("utf-8").strip().rpartition("\n")[2]
        return Failure(error or f"It was stopped, or a call took over {self._limit:g} s.")


@contextlib.contextmanager
def _started(source: str, mode: str, limit: float) -> Iterator[_Worker]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(source + _MAIN, "utf-8")
        worker = _Worker(Path(folder), mode, limit)
        with worker.process:
            try:
                yield worker
            finally:
                worker.process.kill()
