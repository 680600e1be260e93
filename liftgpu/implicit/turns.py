"""What spliced bytecode does for a loop, done for one that CPython never runs."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, cast

import bytecode

from liftgpu.account import Account
from liftgpu.calibration.on_demand import calibrate
from liftgpu.dispatch.call_stats import CallStats
from liftgpu.dispatch.sites import Setting, Site
from liftgpu.entry.call import NO_CALL, Call, DispatchConfig
from liftgpu.entry.hooks import Hook, current
from liftgpu.frontend import admission, iterators
from liftgpu.frontend.graph import Graph
from liftgpu.options import Candidate, Options, device_name
from liftgpu.runtime.placement import places
from liftgpu.runtime.placement.decision import AUTO
from liftgpu.specialise.core.registry import declare_recipes

_BLOCKS_PER_ITEM = 64  # there are so many times as many blocks as each has items
_LARGEST_BLOCK = 4096  # items, which CPython runs after a fault


class Blocks:
    """The whole blocks of an iterator. Only a kernel takes items from this."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator
        self.size = 1  # as its latest cursor has it


class _BlocksCursor(iterators.Cursor):
    def __init__(self, blocks: Blocks) -> None:
        part = iterators.cursor(blocks.iterator)
        self._size = blocks.size = min(
            max(math.isqrt(part.length // _BLOCKS_PER_ITEM), 1), _LARGEST_BLOCK
        )
        source = "blocks", blocks.size, part.source
        super().__init__(blocks, part.length // blocks.size, source, [part])

    def show(self, count: int) -> None:
        super().show(count * self._size)

    def skip(self, count: int) -> None:
        super().skip(count * self._size)


iterators.register(Blocks, _BlocksCursor)


class LiftedLoop:
    """A loop of ours, as one call site has it."""

    def __init__(
        self,
        function: FunctionType,
        caller: CodeType,
        line: int,
        name: str,
        options: Options,
        budget: Account,
    ) -> None:
        """Reports and messages give it the `name`, and place it at that line of the `caller`."""
        declare_recipes(sys.modules[function.__module__])
        code, device = _moved(function.__code__, caller, line), device_name(options)
        self.function = FunctionType(code, function.__globals__)
        (loop,) = Graph(code, admission.version_for(code)).loops
        is_speculative = device == AUTO and not options.strict
        setting = Setting(self.function, calibrate, budget, set(), is_speculative)
        self.site = Site(loop, {loop.site: Candidate(name, False, options)}, setting)
        self.config = DispatchConfig({loop.site: self.site}, {loop.site: device}, remembers=True)
        if device not in (AUTO, "python"):
            places.find(device)

    def enter(
        self,
        iterator: Iterator[Any],
        in_blocks: bool,
        variables: dict[str, Any],
        stats: dict[LiftedLoop, CallStats],
        is_rehearsal: bool,
    ) -> Turns:
        """Begin an entry, which adds to this loop's `stats`. A rehearsal decides afresh."""
        config, observe = self.config, None
        if is_rehearsal:
            self.site.selector.reconsider()
            observe = current.get(NO_CALL).observe
            devices = dict.fromkeys(config.devices, AUTO) if observe else config.devices
            config = DispatchConfig(config.sites, devices, remembers=False)
        call = Call(config, stats.setdefault(self, CallStats(config.sites)))
        call.observe = observe
        return Turns(self, call, iterator, in_blocks, variables)


def _moved(code: CodeType, caller: CodeType, line: int) -> CodeType:
    items = bytecode.Bytecode.from_code(code)
    for item in items:
        if isinstance(item, bytecode.Instr):
            item.location = bytecode.instr.InstrLocation(line, line, None, None)
    items.first_lineno, items.filename = line, caller.co_filename
    items.name, items.qualname = caller.co_name, caller.co_qualname
    return items.to_code()


class _Frame:
    """What the dispatcher needs of a frame."""

    def __init__(self, function: FunctionType, variables: dict[str, Any]) -> None:
        self._variables = variables
        self.f_code = function.__code__
        self.f_globals = function.__globals__
        self.f_builtins = cast(Any, function).__builtins__

    @property
    def f_locals(self) -> dict[str, Any]:
        return dict(self._variables)


class Turns:
    """One entry to a loop."""

    def __init__(
        self,
        loop: LiftedLoop,
        call: Call,
        iterator: Iterator[Any],
        in_blocks: bool,
        variables: dict[str, Any],
    ) -> None:
        self._site = site = loop.site
        self._call = call
        self._hook = Hook(site.loop.site, exposed=True, assigns_shared=False)
        self._frame = cast(FrameType, _Frame(loop.function, variables))
        self._inputs = [variables[name] for name in site.graph.inputs(site.loop)]
        self.length = iterators.length_of(iterator) or 0
        self._iterator = Blocks(iterator) if in_blocks else iterator
        self._launches = call.stats().entry(site).launches
        self._is_entered = False
        self.is_over = False  # CPython is to run all that is left

    def take(self) -> int | None:
        """Run what can be run. Return how many items CPython is to run next, if that matters."""
        token = current.set(self._call)
        try:
            return self._take()
        finally:
            current.reset(token)

    def _take(self) -> int | None:
        hook, iterator = self._hook, self._iterator
        if not self._is_entered:
            self._is_entered = True
            if hook.enter((iterator, *self._inputs), self._frame) is not None:
                hook.settle(None)
        if dispatcher := hook.dispatcher_due(iterator):
            if dispatcher.advance(iterator, False, None, self._frame) is None:
                return iterator.size if isinstance(iterator, Blocks) else 1
            hook.settle(None)
            return 0
        entry = self._call.entries.get(hook.site)
        self.is_over = not (entry and entry.decision and entry.decision.timeout)
        return None

    def ran_in_cpython(self, seconds: float) -> None:
        self._site.account.earn(seconds)

    def close(self) -> bool:
        """End the entry, and return whether a device has run any of it."""
        call = self._call
        if self._hook.site in call.entries:
            call.end(self._hook.site, is_whole=self.is_over)
        call.close()
        return call.stats().entry(self._site).launches > self._launches
