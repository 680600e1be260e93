"""How much slower than CPython a program may be. This needs only the standard library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

MODES = ("decorator", "run")


class Bound(NamedTuple):
    warm: float  # times CPython's seconds
    first: float
    allowance: float = 0.25  # seconds that a first call may take besides

    def is_exceeded(self, phase: str, seconds: Mapping[str, float]) -> bool:
        """`phase` is `first` or `warm`, and `seconds` has those of `python` and of `liftgpu`."""
        if phase == "warm":
            return seconds["liftgpu"] > self.warm * seconds["python"]
        return seconds["liftgpu"] > self.first * seconds["python"] + self.allowance

    def is_kept_by(self, program: Mapping[str, Any]) -> bool:
        """Whether a program's results are within it in each mode. One that failed is not."""
        return all(
            "error" not in program[mode]
            and not any(self.is_exceeded(*pair) for pair in program[mode].items())
            for mode in MODES
        )


PROMISED = Bound(warm=1.05, first=1.15)
GENERATED = Bound(warm=1.5, first=1.5)
