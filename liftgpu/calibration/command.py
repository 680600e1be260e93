"""`liftgpu calibrate`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from liftgpu.calibration.routine import calibrate
from liftgpu.options import check_name
from liftgpu.reports.summary import printable
from liftgpu.reports.units import format_bytes, format_seconds, table
from liftgpu.runtime.cost import profile
from liftgpu.runtime.cost.parameters import PARAMETERS, Curve
from liftgpu.runtime.cost.profile import PYTHON, Profile
from liftgpu.runtime.devices import registry
from liftgpu.runtime.devices.device import Device

_BAR = 24


def run(names: Sequence[str], brief: bool, reuse: bool, export: Path | None) -> int:
    """Run `liftgpu calibrate`. With `reuse`, measure only devices that have no profile."""
    devices = _devices(names)
    due = [x for x in devices if not reuse or profile.of(x).basis == profile.GUESSED]
    outcomes = {x: profile.of(x) for x in devices} | calibrate(due, brief, _progress)
    print(("\r\x1b[K" if sys.stderr.isatty() else ""), end="", file=sys.stderr)
    profiles = [x for x in outcomes.values() if isinstance(x, Profile)]
    for device, outcome in outcomes.items():
        if isinstance(outcome, Profile):
            print(describe(outcome), end="\n\n")
        else:
            name = profile.guess(device).device
            print(f"liftgpu: {name} could not be measured. {outcome}", file=sys.stderr)
    print(f"Profiles are kept in {profile.folder()}")
    if export and profiles:
        export.write_text(profile.dumps(profiles), encoding="utf-8")
        print(f"Wrote {export}. Where LIFTGPU_PROFILE names it, reports predict for its devices.")
    return int(len(profiles) < len(devices))


def _devices(names: Sequence[str]) -> list[Device | str]:
    for name in names:
        check_name(name)
    chosen = registry.devices() if not names or "auto" in names else names
    return list(dict.fromkeys(PYTHON if name == PYTHON else registry.find(name) for name in chosen))


def _progress(device: str, done: int, steps: int, name: str) -> None:
    if sys.stderr.isatty():
        bar = ("#" * (_BAR * done // steps)).ljust(_BAR, ".")
        print(
            f"\r\x1b[K{device} [{bar}] {done}/{steps} {name}", end="", file=sys.stderr, flush=True
        )
    else:
        print(f"{device} {done + 1}/{steps} {name}", file=sys.stderr, flush=True)


def describe(found: Profile) -> str:
    rows = [["parameter", "value", "error", ""]]
    for name, (unit, meaning) in PARAMETERS.items():
        if curve := found.measured.get(name):
            error = f"{found.errors[name]:.1%}" if name in found.errors else "inferred"
            rows.append([name, _value(curve, unit), error, meaning])
    lines = table(rows, left=(0, 1, 3))
    return printable("\n  ".join([f"{found.device}: {found.description}", *lines]))


def _value(curve: Curve, unit: str) -> str:
    def point(size: float, seconds: float) -> str:
        if unit == "byte" and size == curve[0][0] and 1 < size < 1024:
            return f"{format_seconds(size * seconds)} a copy"
        text = (
            f"{1e-9 / seconds:.3g} GB/s" if unit == "byte" else f"{format_seconds(seconds)}/{unit}"
        )
        return text + (f" at {format_bytes(size)}" if len(curve) > 1 else "")

    return " to ".join(point(*pair) for pair in dict.fromkeys((curve[0], curve[-1])))
