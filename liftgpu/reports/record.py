"""The figures of one loop in one call, from which the text and the page are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from liftgpu.reports.forecast import Forecast


def _worked_out(name: str, otherwise: Callable[[], Any] = lambda: None) -> cached_property[Any]:
    """A field that may take milliseconds, and so waits until it is read."""
    return cached_property(lambda x: getattr(x._forecast, name)() if x._forecast else otherwise())


@dataclass
class LoopRecord:
    """The fields of a `LoopReport`.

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
    measured_seconds: float = 0.0
    setup_seconds: float = 0.0
    seconds_to_device: float = 0.0
    seconds_from_device: float = 0.0
    kernel_seconds: float = 0.0
    shares: dict[str, dict[str, Any]] = field(default_factory=dict)

    predicted_seconds = _worked_out("predicted_seconds", dict)
    predictions = _worked_out("predictions", dict)
    copy_in = _worked_out("copy_in", dict)
    copy_out = _worked_out("copy_out", dict)
    scaling = _worked_out("scaling")
    source = _worked_out("source")
    kernel = _worked_out("kernel")

    def __post_init__(self) -> None:
        self._forecast: Forecast | None = None

    def to_dict(self) -> dict[str, Any]:
        later = (name for name, x in vars(LoopRecord).items() if isinstance(x, cached_property))
        return {name: getattr(self, name) for name in (*(x.name for x in fields(self)), *later)}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.to_dict(), "_forecast": None}
