"""What the loops of a whole script or cell did, summed over all calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from liftgpu.reports import page, summary
from liftgpu.reports.report import Report


class ScriptReport(Report):
    """The report of a script, whose name is its `function`.

    The `note` speaks for the loops that have no entry.
    """

    def __init__(self, name: str, functions: Sequence[Report], note: str) -> None:
        super().__init__(name, [loop for function in functions for loop in function.loops])
        self._functions = [function for function in functions if function.loops]
        self._note = note

    def to_dict(self) -> dict[str, Any]:
        loops = [
            {"function": function.function, **loop.to_dict()}
            for function in self._functions
            for loop in function.loops
        ]
        return {**Report(self.function).to_dict(), "loops": loops, "note": self._note}

    def to_text(self, kernels: bool = False) -> str:
        last = summary.printable(f"{self.function}: {self._note}")
        return "\n".join([*(function.to_text(kernels) for function in self._functions), last])

    def _repr_html_(self) -> str:
        records = ((x.function, loop) for x in self._functions for loop in x.loops)
        return page.of_script(self.function, records, self._note)
