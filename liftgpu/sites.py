"""A loop of a decorated function, with all that outlives a single call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import NamedTuple

from liftgpu.errors import LiftError, LiftWarning, Reason
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.options import FLOATS, Candidate, Options
from liftgpu.pipeline import LoopCompiler
from liftgpu.regions.program import LoopProgram
from liftgpu.runtime.model import Decision, Forecaster


class Verdict(NamedTuple):
    """Why a loop was left to CPython, with the model's estimates if it was for its cost."""

    reason: str
    decision: Decision | None = None


class Site:
    def __init__(
        self, graph: Graph, loop: SourceLoop, candidates: Mapping[int, Candidate], told: set[object]
    ) -> None:
        """`told` is what the function's loops have warned of so far.

        A loop that is no candidate may enclose one, or lie beside one in a region.
        """
        self.graph = graph
        self.loop = loop
        inner = [x for x in graph.loops if x.header in loop.blocks and x is not loop]
        self.encloses = [x.site for x in inner if x.site in candidates]
        self.is_candidate = loop.site in candidates
        self.is_enclosing = bool(self.encloses) and not self.is_candidate
        if not self.is_candidate:
            floats = min((x.options.floats for x in candidates.values()), key=FLOATS.index)
            candidates = {
                x.site: Candidate(x.name, False, Options(floats=floats)) for x in (loop, *inner)
            }
        self.variable, self.marked, self.options = candidates[loop.site]
        self.compiler = LoopCompiler(graph, loop, candidates)
        self.program: LoopProgram | None = None  # as a region
        self.forecaster = Forecaster()
        self.broken: dict[str, str] = {}  # why a device is of no use to this loop, by its name
        self.brief: Verdict | None = None  # of the last entry, if that took less than a decision
        self._innermost = not inner
        self._told = told

    def refuse(self, reason: Reason) -> None:
        """Tell the user that the loop cannot run in parallel, as its options ask."""
        if self.options.strict and (self.marked or self._innermost):
            raise LiftError(self._message("cannot run in parallel", reason))
        if self.marked and reason not in self._told:
            self._told.add(reason)
            self.warn("runs in order", reason)

    def warn(self, what: str, reason: Reason, topic: object = None) -> None:
        """Once for each topic, which by default is that this loop does not run as marked."""
        if (topic := topic or self) not in self._told:
            self._told.add(topic)
            file, line = self.graph.code.co_filename, self.loop.line
            warnings.warn_explicit(self._message(what, reason), LiftWarning, file, line)

    def _message(self, what: str, reason: Reason) -> str:
        code = self.graph.code
        where = f"{code.co_name} ({os.path.basename(code.co_filename)}:{self.loop.line})"
        lines = [f"{where}: loop `{self.variable}` {what}.", reason.cause, reason.remedy]
        return "\n  ".join(filter(None, lines))
