"""Timing one program's versions, in a process of its own."""

from __future__ import annotations

import copy
import multiprocessing
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.npbench.suite import DEVICES, NUMPY, Program, agree

_MOST_CALLS, _ENOUGH_SECONDS = 5, 0.4  # either ends the timed calls
# `auto` first has to earn its compiler and try its devices. It warms up until it has had both,
# and beyond that while it is still on its way to the device that it predicts to be quickest.
_SETTLING_CALLS, _SETTLING_SECONDS, _MOST_SETTLING_SECONDS = 4, 4.5, 15


class Worker:
    """It makes its inputs as soon as it is started, and then waits for its turn."""

    def __init__(self, folder: Path, name: str, size: str, versions: Sequence[str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._versions = [NUMPY, *versions]
        self._pipe, other_end = context.Pipe()
        arguments = folder, name, size, self._versions, other_end
        self._process = context.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        other_end.close()

    def wait_until_ready(self) -> None:
        self._pipe.poll(None)

    def measure(self, limit: float) -> dict[str, Any]:
        """A version that takes over `limit` seconds in all is stopped, and ends the row."""
        row: dict[str, Any] = {}
        name = NUMPY
        try:
            self._pipe.send(self._pipe.recv())
            for name in self._versions:
                if not self._pipe.poll(limit):
                    return row | {name: {"error": f"It was stopped after {limit:g} s."}}
                if cell := self._pipe.recv():
                    row[name] = cell
        except (EOFError, OSError):
            row[name] = {"error": "Its process died."}
        finally:
            self._process.kill()
            self._process.join()
        return row


def _work(folder: Path, name: str, size: str, versions: Sequence[str], pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    program = Program(folder, name)
    arguments = program.arguments(size)
    pipe.send("ready")
    pipe.recv()
    expected = None
    for version in versions:
        try:
            cell, results = _time(program, version, arguments)
        except ModuleNotFoundError:
            pipe.send(None)
        except Exception as error:
            pipe.send({"error": f"{type(error).__name__}: {error}"[:200]})
        else:
            expected = results if version == NUMPY else expected
            # JAX's ports return other things than NumPy's do.
            is_right = version in (NUMPY, "jax") or agree(expected or [], results)
            pipe.send(cell if is_right else {"error": "Its results differ from NumPy's."})


def is_settled(loops: Sequence[Any]) -> bool:
    """Whether each loop that takes much of the call ran where it is predicted to be quickest."""
    from liftgpu.dispatch.precautions import COMPILING  # no sooner, or a first call would gain

    longest = max((loop.measured_seconds for loop in loops), default=0)
    for loop in (x for x in loops if x.measured_seconds >= longest / 4):
        predicted = loop.predicted_seconds or {loop.device: 0.0}
        if COMPILING in loop.reason or min(predicted, key=predicted.__getitem__) != loop.device:
            return False
    return True


def _time(program: Program, name: str, arguments: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    version, results = program.version(name), list[Any]()

    def call() -> float:
        results.clear()
        fresh = copy.deepcopy(arguments)
        start = time.perf_counter()
        results.extend(version.run(fresh))
        return time.perf_counter() - start

    def is_warm(calls: int) -> bool:
        spent = time.perf_counter() - start
        if calls < _SETTLING_CALLS or spent < _SETTLING_SECONDS:
            return False
        return spent > _MOST_SETTLING_SECONDS or is_settled(version.function.last_report.loops)

    start = time.perf_counter()
    first, times = [] if name == NUMPY else [call()], list[float]()
    while name == "auto" and not is_warm(len(first)):
        first.append(call())
    while len(times) < _MOST_CALLS and sum(times) < _ENOUGH_SECONDS:
        times.append(call())
    cell: dict[str, Any] = {"seconds": min(times), "first_calls": first[:_SETTLING_CALLS]}
    if name in DEVICES:
        ran = [loop for loop in version.function.last_report.loops if loop.device != "python"]
        cell["device"] = max(ran, key=lambda x: x.measured_seconds).device if ran else "python"
    return cell, results
