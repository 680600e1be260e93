"""A loop of a decorated function, with all that outlives a single call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from types import ModuleType
from typing import Any, NamedTuple

from liftgpu import account
from liftgpu.codegen.plan import Plan
from liftgpu.compiler.pipeline import Inlines, LoopCompiler
from liftgpu.dispatch.fingerprints import fingerprint, shows
from liftgpu.dispatch.guard_function import GuardFunction, Scope, compile_guards
from liftgpu.dispatch.precautions import Precautions
from liftgpu.dispatch.trips import TripHistory
from liftgpu.errors import LiftError, LiftWarning, Reason, warn_only
from liftgpu.frontend.graph import SourceLoop
from liftgpu.frontend.instructions import Do
from liftgpu.frontend.lift import ITERABLE
from liftgpu.frontend.roles import roles
from liftgpu.ir.program import Outcomes
from liftgpu.options import FLOATS, Candidate, Options
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.placement.selector import DeviceSelector
from liftgpu.specialise.core.guards import FunctionGuard
from liftgpu.specialise.core.signature import Frame, Signature

Calibrate = Callable[[Device], None]  # measures a device that has no profile

_COLD_TURN = 2e-3  # seconds of setting up


class Setting(NamedTuple):
    """What the loops of one function share."""

    function: Any  # for its globals and cells
    calibrate: Calibrate | None
    budget: account.Account
    told: set[object] | None  # what they have warned of so far, or None if they never warn
    # Whether nobody has asked for these loops, so that they never wait for a compiler.
    is_speculative: bool = False
    on_time: Callable[[], None] = lambda: None  # is called as they spend time in CPython
    segments_inline: Inlines = lambda _: True
    on_obstacle: Callable[[int], None] = lambda _: None  # is given the line of one in a program


class Site:
    def __init__(
        self, loop: SourceLoop, candidates: Mapping[int, Candidate], setting: Setting
    ) -> None:
        """A loop that is no candidate may enclose one, or lie beside one in a region."""
        self.graph = graph = loop.graph
        self.loop = loop
        inner = [x for x in graph.loops if x.header in loop.blocks and x is not loop]
        self.is_nested = any(loop.header in x.blocks and x is not loop for x in graph.loops)
        self.has_inner_marks = any(
            x.site in candidates and candidates[x.site].marked for x in inner
        )
        self.encloses = [x.site for x in inner if x.site in candidates]
        self.is_candidate = loop.site in candidates
        self.is_enclosing = bool(self.encloses) and not self.is_candidate
        if not self.is_candidate:
            floats = min((x.options.floats for x in candidates.values()), key=FLOATS.index)
            candidates = {
                x.site: Candidate(x.name, False, Options(floats=floats)) for x in (loop, *inner)
            }
        self.variable, self.marked, self.options = candidates[loop.site]
        inlines = setting.segments_inline if loop.is_segment else lambda _: True
        self.compiler = LoopCompiler(loop, candidates, inlines)
        self.selector = DeviceSelector(setting.calibrate, waits=not setting.is_speculative)
        self.broken: dict[str, str] = {}  # why a device is of no use to this loop, by its name
        self.inner = [x.site for x in inner]
        self.account = account.for_loop()
        self.budget = setting.budget
        self.precautions = Precautions(
            self.account, self.budget if setting.is_speculative else None
        )
        # A run of statements is left out of reports until it has met large arrays.
        self.is_reported = self.is_candidate and not loop.is_segment
        self.is_superseded = False  # it is a segment that has since been cut otherwise
        self.outcomes: Outcomes = ()  # as far as the regions around it have met them
        self.timed = 0.0  # seconds that CPython took over an entry before there was a hook
        self.trip_history = TripHistory(self.account)
        self.is_checked = False  # whether the compiler has seen an entry
        self.is_offloaded = False  # at the latest entry that was decided
        self.why_left = ""  # to CPython, at the latest entry that was
        self.is_settled = False  # whether that is so for good, and not only until it has run longer
        self._function = function = setting.function
        self._namespaces = function.__globals__, function.__builtins__
        self._told = setting.told
        self._is_speculative = setting.is_speculative
        self._on_time = setting.on_time
        self.on_obstacle = setting.on_obstacle

    @property
    def is_hopeless(self) -> bool:
        """Whether it has been found that no values could make it a kernel or a region."""
        return self.is_checked and not self.encloses and not self.compiler.is_liftable

    def claim(self, seconds: float) -> None:
        """Count time in CPython that is not also that of another loop."""
        self.account.in_cpython += seconds
        self.budget.in_cpython += seconds
        self._on_time()

    def pay(self, gain: float, setup: float) -> None:
        """Count a turn of the dispatcher, with what it gained apart from the time to set up."""
        self.budget.add(gain - setup)
        # A turn that has set something up says nothing of the next.
        is_investment = setup > _COLD_TURN or self.precautions.is_launch_due
        self.account.add(max(gain, 0.0) if is_investment else gain)

    def leave(self, reason: str, is_settled: bool) -> None:
        """Note why CPython runs it."""
        self.why_left, self.is_settled, self.is_offloaded = reason, is_settled, False

    def offloaded(self, sites: Mapping[int, Site]) -> None:
        """Note that a device has run it, and with it the loops inside."""
        for site in (self, *map(sites.__getitem__, self.inner)):
            site.is_offloaded = True

    def expect(self, outcomes: Iterable[tuple[str, type]]) -> None:
        self.outcomes = tuple(dict.fromkeys((*self.outcomes, *outcomes)))

    def values(self, variables: Mapping[str, Any]) -> list[Any]:
        """Return what the variables and globals that it reads now hold."""
        own = [variables.get(name) for name in self._variables]
        return own + [dict.get(self._namespaces[0], name) for name in self._globals]

    @cached_property
    def live_after(self) -> frozenset[str]:
        """The variables that may be read once the loop has ended."""
        return self.graph.live_after(self.loop)

    @cached_property
    def _variables(self) -> list[str]:
        return self.graph.reads(self.loop)

    @cached_property
    def lines(self) -> range:
        nodes = (node for n in self.loop.blocks for node in self.graph.blocks[n].nodes)
        ends = (getattr(node.place, "end_lineno", 0) or node.line for node in nodes)
        return range(self.loop.line, max(self.loop.line, *ends) + 1)

    @cached_property
    def first_line(self) -> int:
        """That of its body."""
        nodes = (node for n in self.loop.blocks for node in self.graph.blocks[n].nodes)
        return min((x.line for x in nodes if x.line > self.loop.line), default=self.loop.line)

    @cached_property
    def reads_its_item(self) -> bool:
        """Whether its iterations may differ by their item. A `while` loop has none."""
        loop, blocks = self.loop, self.graph.blocks
        read = {name for n in loop.blocks for name in blocks[n].names(Do.LOAD)}
        return loop.is_for and (loop.is_segment or not read.isdisjoint(loop.variables))

    @property
    def is_whole_function(self) -> bool:
        others = (block for n, block in self.graph.blocks.items() if n not in self.loop.blocks)
        return not any(block.names(Do.CALL) or block.names(Do.APPLY) for block in others)

    @cached_property
    def role(self) -> str:
        return roles(self.graph, self._function).get(self.loop.site, "")

    @cached_property
    def may_end_early(self) -> bool:
        """Whether a `break` or a `return` can end the loop."""
        blocks, inside = self.graph.blocks, self.loop.blocks
        exits = {s for n in inside - {self.loop.header} for s in blocks[n].successors} - inside
        return any(blocks[n].nodes[-1].instruction.do is not Do.RAISE for n in exits)

    @property
    def may_wait(self) -> bool:
        """Whether it has a test by which it could go on until a flag is set."""
        return self.may_end_early or not self.loop.is_for

    @cached_property
    def shared_variables(self) -> frozenset[str]:
        """The variables that it reads or assigns and that other functions can see."""
        return self.graph.cells.intersection([*self.graph.reads(self.loop), *self.loop.carried])

    @cached_property
    def is_exposed(self) -> bool:
        """Whether its variables can be read after an exception has ended it."""
        handler = self.graph.blocks[self.loop.header].handler
        return handler is not None or not self.graph.cells.isdisjoint(self.loop.carried)

    @cached_property
    def scope(self) -> Scope:
        loop, changing = self.loop, self.compiler.changing
        return Scope(
            self.graph.inputs(loop), loop.carried, changing, loop.is_for, *self._namespaces
        )

    @cached_property
    def guard_function(self) -> Callable[[Signature], GuardFunction | None]:
        return cache(partial(compile_guards, scope=self.scope))

    @cached_property
    def fingerprint(self) -> Callable[[int, tuple[Any, ...]], object]:
        return fingerprint(self.scope, self._globals)

    @cached_property
    def _globals(self) -> list[str]:
        """The globals that the loop reads, less the modules and builtins, which seldom change."""
        outer, builtins = self._namespaces
        names = self.graph.reads(self.loop, Do.GLOBAL)
        names += sorted(self.graph.globals.intersection(self.graph.reads(self.loop)))
        own = (name for name in names if name in outer or name not in builtins)
        return [name for name in own if type(dict.get(outer, name)) is not ModuleType]

    def sized_by(self, frame: Frame, plan: Plan, in_order: bool) -> tuple[bool, bool]:
        """Whether its range's length tells how much work an entry is, and if a fingerprint does."""
        if not (finding := self.compiler.findings(frame, in_order)[-1]):
            return False, False
        told = partial(shows, finding.signature, plan.deciding)
        # Another helper may be passed, or defined, that does far more.
        helped = any(isinstance(guard, FunctionGuard) for _, guard in finding.signature.steps)
        by_length = self.loop.is_for and not helped and told({ITERABLE})
        return by_length, told({ITERABLE, *self.scope.inputs, *self._globals})

    def refuse(self, reason: Reason) -> None:
        """Tell the user that the loop cannot run in parallel, as its options ask."""
        if self.options.strict and (self.marked or not self.inner):
            raise LiftError(self._message("cannot run in parallel", reason))
        warns = self.marked and not reason.silent
        if warns and self._told is not None and reason not in self._told:
            self._told.add(reason)
            self.warn("runs in order", reason)

    def remark(self, what: str, reason: Reason) -> None:
        """Tell the user that the loop runs in parallel, but not as was asked."""
        if self.options.strict:
            raise LiftError(self._message(what, reason))
        self.warn(what, reason, (self, what))

    def warn(self, what: str, reason: Reason, topic: object = None) -> None:
        """Warn once for each topic, which by default is that this loop does not run as marked."""
        if self._told is not None and (topic := topic or self) not in self._told:
            self._told.add(topic)
            file, line = self.graph.code.co_filename, self.loop.line
            if self._is_speculative:
                warn_only(self._message(what, reason), file, line)
            else:
                warnings.warn_explicit(self._message(what, reason), LiftWarning, file, line)

    def _message(self, what: str, reason: Reason) -> str:
        code = self.graph.code
        where = f"{code.co_name} ({os.path.basename(code.co_filename)}:{self.loop.line})"
        subject = "a run of array statements" if self.loop.is_segment else f"loop `{self.variable}`"
        lines = [f"{where}: {subject} {what}.", reason.cause, reason.remedy]
        return "\n  ".join(filter(None, lines))
