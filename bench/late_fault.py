"""How soon an error at the end of a long loop surfaces, and how soon Ctrl-C is answered.

Each device is timed in a fresh process with an empty kernel cache. The time of the error is that
of the first call, with its analysis, its compiling and the start of the driver.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np

import liftgpu
from bench.programs import Array

ITERATIONS = 20_000_000


def differences(a: Array, out: Array) -> None:
    for i in range(len(a)):
        out[i] = a[i + 3] - a[i]


def endless(out: Array, stop: float) -> None:
    for i in range(len(out)):
        x = 0.0
        while x < stop:
            x = x * 0.5 + 1.0
        out[i] = x


def seconds_to_fault(device: str) -> float:
    a, out = np.arange(ITERATIONS, dtype=float), np.ones(ITERATIONS)
    lifted = liftgpu.parallel_loop("i", device=device)(differences)
    start = time.perf_counter()
    try:
        (differences if device == "python" else lifted)(a, out)
    except IndexError:
        seconds = time.perf_counter() - start
    if not ((out[:-3] == 3).all() and (out[-3:] == 1).all()):
        sys.exit(f"{device} left other writes than CPython's")
    return seconds


def seconds_to_answer(device: str) -> float:
    lifted = liftgpu.parallel_loop("i", device=device)(endless)
    lifted(np.zeros(1000), 1.0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start, delay = time.perf_counter(), 3.0
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        lifted(np.zeros(1000), 3.0)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    sys.exit("the endless loop ended")


def main() -> None:
    if devices := sys.argv[1:]:
        print(seconds_to_fault(devices[0]), seconds_to_answer(devices[0]))
        return
    print(f"{'':<10}{'IndexError, s':>14}{'of CPython':>12}{'Ctrl-C, ms':>12}")
    found = [device.name for device in liftgpu.devices() if ":" not in device.name]
    times = {}
    for device in [*found, "auto"]:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "bench.late_fault", device]
            environment = {**os.environ, "LIFTGPU_CACHE_DIR": cache}
            output = subprocess.check_output(command, env=environment, text=True, timeout=120)
        times[device], answer = map(float, output.split())
        share = times[device] / times["python"]
        print(f"{device:<10}{times[device]:>14.2f}{share:>12.2f}{answer * 1e3:>12.0f}", flush=True)


if __name__ == "__main__":
    main()
