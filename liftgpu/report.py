"""What a call did: for each loop, where it ran, why, and at what cost."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass
class LoopReport:
    """One source loop, summed over the times that the call entered it.

    A loop that runs within another's kernel shares that loop's launches, replays and times. Bytes
    are counted for the outer loop alone.
    """

    variable: str
    line: int
    device: str = "python"
    parallel: bool = False
    reason: str = ""
    launches: int = 0
    replays: int = 0
    bytes_to_device: int = 0
    bytes_from_device: int = 0
    predicted_seconds: dict[str, float] = field(default_factory=dict)
    measured_seconds: float = 0.0
    kernel_seconds: float = 0.0

    def __str__(self) -> str:
        how = "in parallel" if self.parallel else "in order"
        lines = [
            f"loop `{self.variable}` (line {self.line}) ran {how} on {self.device}.",
            self.reason,
        ]
        if self.launches:
            sent, returned = _bytes(self.bytes_to_device), _bytes(self.bytes_from_device)
            lines.append(
                f"launches {self.launches}, replays {self.replays}, {sent} in, {returned} out"
            )
        measured = f"measured {format_seconds(self.measured_seconds)}"
        lines.append(
            measured + f" (kernels {format_seconds(self.kernel_seconds)})" * bool(self.launches)
        )
        if self.predicted_seconds:
            each = (f"{name} {format_seconds(s)}" for name, s in self.predicted_seconds.items())
            lines.append(f"predicted {', '.join(each)}")
        return "\n  ".join(lines)


@dataclass
class Report:
    function: str
    loops: list[LoopReport] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        return {"version": FORMAT_VERSION, **dataclasses.asdict(self)}

    def __str__(self) -> str:
        if not self.loops:
            return f"{self.function}: the call reached no marked loop."
        return "\n".join(f"{self.function}: {loop}" for loop in self.loops)


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.{2 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds * 1e6:.0f} us"


def _bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
