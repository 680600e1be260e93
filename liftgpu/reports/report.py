"""What a call did: for each loop, where it ran, why, and at what cost."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liftgpu.reports import page, text

if TYPE_CHECKING:
    from liftgpu.reports.forecast import Forecast

FORMAT_VERSION = 1


def _worked_out(name: str, otherwise: Callable[[], Any] = lambda: None) -> cached_property[Any]:
    """A field that may take milliseconds, and so waits until it is read."""
    return cached_property(lambda x: getattr(x._forecast, name)() if x._forecast else otherwise())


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
        later = (name for name, x in vars(LoopReport).items() if isinstance(x, cached_property))
        return {name: getattr(self, name) for name in (*(x.name for x in fields(self)), *later)}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.to_dict(), "_forecast": None}

    def __str__(self) -> str:
        return text.loop(self)


@dataclass(repr=False)
class Report:
    function: str
    loops: list[LoopReport] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        loops = [loop.to_dict() for loop in self.loops]
        return {"version": FORMAT_VERSION, "function": self.function, "loops": loops}

    def to_text(self, kernels: bool = False) -> str:
        return text.report(self, kernels)

    def to_html(self) -> str:
        """A whole page, which needs no other file and runs no script."""
        return page.document(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a page, as JSON or as text, by the name's ending."""
        writers: dict[str, Callable[[], str]] = {
            ".html": self.to_html,
            ".json": lambda: json.dumps(self.to_dict(), indent=1) + "\n",
            ".txt": lambda: self.to_text(kernels=True) + "\n",
        }
        if not (write := writers.get(Path(path).suffix.lower())):
            raise ValueError(f"a report's file ends in .html, .json or .txt, unlike {str(path)!r}")
        Path(path).write_text(write(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def __repr__(self) -> str:
        return self.to_text()
