"""Time a step of a small grid, and large copies beside those of pinned memory."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

import liftgpu
from bench import programs
from bench.measure import least_seconds
from bench.options import parser_for
from liftgpu.runtime.devices import registry, transfer
from liftgpu.runtime.devices.device import Accelerator

_SIDE, _STEPS, _BYTES, _ROUNDS = 32, 20_000, 512 << 20, 6


def step_seconds(device: str) -> float:
    """Of Life, by the wall clock, as a share of the whole call."""
    life = liftgpu.parallel_loop("y", "x", device=device, strict=True)(programs.life)
    start = np.random.default_rng(0).integers(0, 2, (_SIDE, _SIDE), np.uint8)
    seconds = least_seconds(lambda: life(start, _STEPS, np.empty_like(start)), _ROUNDS)
    assert life.last_report
    assert (life.last_report.loops[0].device, life.last_report.loops[0].launches) == (
        device,
        _STEPS,
    )
    return seconds / _STEPS


def copy_rates(device: Accelerator) -> dict[str, float]:
    """In bytes a second, for ordinary memory through liftgpu and for one pinned copy."""
    ordinary = np.ones(_BYTES, np.uint8)
    with device.active():
        pinned, lease = device.pinned(_BYTES), device.pool.take(_BYTES)
        ways = {
            "to device": lambda: transfer.upload(device, lease.buffer, ordinary),
            "to device, pinned": lambda: device.upload(lease.buffer, pinned, 0),
            "to host": lambda: transfer.download(device, ordinary, lease.buffer, 0),
            "to host, pinned": lambda: device.download(pinned, lease.buffer, 0),
        }
        rates = {name: _BYTES / least_seconds(way, _ROUNDS) for name, way in ways.items()}
        device.pool.give(lease)
    return rates


def main() -> None:
    output = parser_for("bench.movement", __doc__).parse_args().output
    results: dict[str, Any] = {"version": 1, "devices": {}}
    for found in (x for x in liftgpu.devices() if x in ("cpu", "cuda", "opencl")):
        row = {"description": found.description, "step_seconds": (step := step_seconds(found.name))}
        print(f"{found}: a step takes {step * 1e6:.1f} us")
        if isinstance(device := registry.find(found), Accelerator) and device.is_gpu:
            row["copy_rates"] = rates = copy_rates(device)
            print(*(f"  {name}: {rate / 1e9:.1f} GB/s" for name, rate in rates.items()), sep="\n")
        results["devices"][found.name] = row
    output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
