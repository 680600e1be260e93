"""The process's one sampler and one set of traps, and whose code they watch."""

from __future__ import annotations

import atexit
from functools import cached_property
from types import CodeType
from typing import Protocol
from weakref import WeakValueDictionary

from liftgpu import account
from liftgpu.monitor import traps
from liftgpu.monitor.sampler import Places, Sample, Sampler


class Subject(Protocol):
    """A script or a decorated function."""

    def sample(self, code: CodeType, offset: int, sample: Sample, blocked: bool) -> bool:
        """Count a sample in each loop around the offset.

        Loops that are `blocked` wait for one around them to have its chance. Returns whether the
        loops further in are.
        """

    def claim(self, code: CodeType, offset: int, seconds: float) -> bool:
        """Count the seconds as the innermost loop's own, and return whether there is one."""

    def doze(self) -> bool:
        """Arrange for the next call to wake the watcher, and return whether that was possible."""


class Program(Subject, Protocol):
    """A script or a cell, which watches whole files."""

    def covers(self, file: str) -> bool: ...


class Watcher:
    def __init__(self) -> None:
        self.programs: list[Program] = []  # a file belongs to the first that covers it
        self._codes = WeakValueDictionary[int, Subject]()  # by the id of code that they keep
        self._sampler = Sampler(self)

    @cached_property
    def traps(self) -> traps.Traps:
        """Raises `Declined` if there are none to be had."""
        found = traps.traps()
        atexit.register(self.stop)
        return found

    def watch(self, code: CodeType, subject: Subject) -> None:
        self._codes[id(code)] = subject

    def wake(self) -> None:
        self._sampler.start()

    def stop(self) -> None:
        self._sampler.stop()
        if "traps" in vars(self):
            self.traps.close()

    def is_a_functions(self, code: CodeType) -> bool:
        return id(code) in self._codes

    def watches(self, code: CodeType) -> bool:
        return self._subject(code) is not None

    def program_of(self, file: str) -> Program | None:
        for program in self.programs:
            if program.covers(file):
                return program
        return None

    def take(self, places: Places, sample: Sample) -> None:
        distinct = {(id(code), offset): code for code, offset in places}  # in a recursion
        found = [(self._subject(code), code, offset) for (_, offset), code in distinct.items()]
        blocked = False
        for subject, code, offset in found:
            if subject:
                blocked = subject.sample(code, offset, sample, blocked)
        if sample.in_turn:
            return
        account.process.earn(sample.seconds)
        for subject, code, offset in reversed(found):
            if subject and subject.claim(code, offset, sample.seconds):
                break

    def _subject(self, code: CodeType) -> Subject | None:
        return self._codes.get(id(code)) or self.program_of(code.co_filename)

    def doze(self) -> bool:
        # Unlike `values`, that method copies them in one step, while other threads may add more.
        subjects = (reference() for reference in self._codes.valuerefs())
        return not self.programs and all([x.doze() for x in subjects if x])  # noqa: C419 (each is asked)


watcher = Watcher()
