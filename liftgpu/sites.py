"""A candidate loop of a decorated function, with all that outlives a single call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from liftgpu.errors import LiftError, LiftWarning, Reason
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.options import Options
from liftgpu.pipeline import LoopCompiler
from liftgpu.runtime.model import Forecaster


class Site:
    def __init__(
        self, graph: Graph, loop: SourceLoop, marks: Mapping[int, Options], name: str | None
    ) -> None:
        """`name` is the mark that names the loop, or None if liftgpu is only trying it."""
        self.graph = graph
        self.loop = loop
        self.options = marks[loop.site]
        self.marked = name is not None
        self.variable = name or loop.name
        self.compiler = LoopCompiler(graph, loop, marks)
        self.forecaster = Forecaster()
        self.broken: dict[str, str] = {}  # why a device is of no use to this loop, by its name
        self.too_short = 0  # with `auto`, a range shorter than this is not worth a decision
        self._warned: set[Any] = set()

    def refuse(self, reason: Reason) -> None:
        """Tell the user that the loop cannot run in parallel, as its options ask."""
        if self.options.strict:
            raise LiftError(self._message("cannot run in parallel", reason))
        if self.marked:
            self.warn("runs in order", reason)

    def warn(self, what: str, reason: Reason, topic: object = None) -> None:
        """Once for each topic, which by default is the reason."""
        if (topic or reason) not in self._warned:
            self._warned.add(topic or reason)
            file, line = self.graph.code.co_filename, self.loop.line
            warnings.warn_explicit(self._message(what, reason), LiftWarning, file, line)

    def _message(self, what: str, reason: Reason) -> str:
        code = self.graph.code
        where = f"{code.co_name} ({os.path.basename(code.co_filename)}:{self.loop.line})"
        lines = [f"{where}: loop `{self.variable}` {what}.", reason.cause, reason.remedy]
        return "\n  ".join(filter(None, lines))
