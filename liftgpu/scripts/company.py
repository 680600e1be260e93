"""Variables that a loop shares with other threads and with signal handlers.

A kernel reads a variable once and assigns it once. Whoever decorates a function can know that, but
a script's author did not, so such loops are left to CPython.
"""

from __future__ import annotations

import dis
import gc
import signal
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from liftgpu.frontend.instructions import Do
from liftgpu.scripts.sampler import threads
from liftgpu.sites import Site

_ASSIGNS = "It assigns to `{}`, which another thread may be using."
_WAITS = "It may be waiting for another thread or a signal handler to assign to `{}`."


class Company:
    def __init__(self, nest: list[Site], namespace: dict[str, Any]) -> None:
        """Of the first loop of the `nest`."""
        graph, loop = nest[0].graph, nest[0].loop
        self._code = graph.code
        self._namespace = namespace
        self._assigned = graph.cells.intersection(loop.carried)
        self._awaited: set[str] = set()
        if any(site.may_end_early or not site.loop.is_for for site in nest):
            self._awaited = {*graph.reads(loop, Do.GLOBAL), *graph.cells & {*graph.reads(loop)}}
        self._volatile: set[str] | None = None
        self._has_handlers: bool | None = None

    def objection(self) -> str:
        """Why the loop cannot be given to a kernel now, if there is a reason."""
        is_alone = threading.active_count() == 1
        if self._assigned and not is_alone and (names := self._contested()):
            return _ASSIGNS.format(min(names))
        if self._awaited and self._has_handlers is None:
            handlers = map(signal.getsignal, signal.valid_signals())
            self._has_handlers = any(
                callable(x) and x != signal.default_int_handler for x in handlers
            )
        if self._awaited and (self._has_handlers or not is_alone):
            if self._volatile is None:
                self._volatile = self._awaited.intersection(self._assigned_elsewhere())
            if self._volatile:
                return _WAITS.format(min(self._volatile))
        return ""

    def _contested(self) -> frozenset[str]:
        outer = self._assigned.difference(self._code.co_cellvars)
        if outer and threading.get_ident() != threading.main_thread().ident:
            return outer  # more threads like this one may be about to start
        names = (x.co_names + x.co_freevars + x.co_cellvars for x in self._running_elsewhere())
        return self._assigned & set().union(*names)

    def _assigned_elsewhere(self) -> Iterator[str]:
        """By the script's functions, and by its code that other threads are running.

        What the latter assigns only once is taken to have been assigned before the loop.
        """
        functions = (x for x in gc.get_referrers(self._namespace) if type(x) is FunctionType)
        for code in set(_with_inner([self._code, *(x.__code__ for x in functions)])) - {self._code}:
            for name, kind in _stores(code):
                if kind == "STORE_GLOBAL" or name in code.co_freevars:
                    yield name
        for code in set(self._running_elsewhere()):
            counts = Counter(name for name, _ in _stores(code))
            yield from (name for name, count in counts.items() if count > 1)

    def _running_elsewhere(self) -> Iterator[CodeType]:
        for thread, top in threads().items():
            if thread != threading.get_ident():
                yield from (x for x in _codes(top) if x.co_filename == self._code.co_filename)


def _stores(code: CodeType) -> Iterator[tuple[str, str]]:
    kinds = ("STORE_GLOBAL", "STORE_DEREF", "STORE_NAME")
    return ((x.argval, x.opname) for x in dis.get_instructions(code) if x.opname in kinds)


def _codes(frame: FrameType | None) -> Iterator[CodeType]:
    while frame:
        yield frame.f_code
        frame = frame.f_back


def _with_inner(codes: Iterable[object]) -> Iterator[CodeType]:
    for code in codes:
        if type(code) is CodeType:
            yield code
            yield from _with_inner(code.co_consts)
