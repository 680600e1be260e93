"""What a call did: for each loop, where it ran, why, and at what cost."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liftgpu.reports import page, text
from liftgpu.reports.record import LoopRecord

if TYPE_CHECKING:
    pass

FORMAT_VERSION = 1


class LoopReport(LoopRecord):
    """What one source loop did, summed over the times that the call entered it."""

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
        return text.report(self.function, self.loops, kernels)

    def to_html(self) -> str:
        """A whole page, which needs no other file and runs no script."""
        return page.document(self.function, self._repr_html_())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the report as a page, as JSON or as text, by the name's ending."""
        writers: dict[str, Callable[[], str]] = {
            ".html": self.to_html,
            ".json": lambda: json.dumps(self.to_dict(), indent=1) + "\n",
            ".txt": lambda: self.to_text(kernels=True) + "\n",
        }
        if not (write := writers.get(Path(path).suffix.lower())):
            raise ValueError(f"a report's file ends in .html, .json or .txt, unlike {str(path)!r}")
        Path(path).write_text(write(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return page.fragment(self.function, self.loops)

    def __repr__(self) -> str:
        return self.to_text()
