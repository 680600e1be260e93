"""The tape that a driver follows: for each event that has been recorded, a few instructions.

`codegen/include/driver.h` runs them. The events of a step form a trie, since steps that start
alike may take different branches. A leaf leads to the trie of the state that its step leaves.
"""

from __future__ import annotations

import enum
import itertools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liftgpu.ir.types import NUMBERS
from liftgpu.runtime.support.addresses import address_of


class Unrecordable(Exception):
    """Only the Python executor can run this step."""


class Code(enum.IntEnum):
    """What an `Instruction` does. One that tests goes on at `other` if it fails."""

    EXPECT = 0  # test that the event's number is `first`
    WITHIN = enum.auto()  # test that the word `at` is from `first` to `second`
    ALIGNED = enum.auto()  # test that it is `first` plus a multiple of `second`
    SET = enum.auto()  # it to `first`
    COPY = enum.auto()  # the word `other` to it
    ADD = enum.auto()  # `first` to it
    INDEX = enum.auto()  # add `first` times the word `other` to it
    READ = enum.auto()  # replace an address by the element there, of the type `first`
    QUEUE = enum.auto()  # the command `other`, of `first` words, and count it `at` a word
    FLUSH = enum.auto()  # start those that are queued
    FETCH = enum.auto()  # `first` bytes to the host, unless `other` is a word and that is 0
    SETTLE = enum.auto()  # the step is complete, and has left the state `first`
    # Merge `first` cells, `second` apart, whose address is in the word `other`. Two words get a
    # flag and the value.
    SUM_REALS = enum.auto()
    SUM_INTS = enum.auto()
    SUM_WRAPPING = enum.auto()
    LAST = enum.auto()  # the flag is the option, or -1
    PICK = enum.auto()  # take such a pair from `other` if its option is `first`
    SUM_ARRAY = enum.auto()  # replace the address of `first` doubles by their sum
    EXTREME = enum.auto()  # the greatest of those, or the least if `second` is -1
    CALL = enum.auto()  # make the call to NumPy that has the number `first`
    LOG = enum.auto()  # add `first` and the word `at` to the log `other`
    DONE = enum.auto()  # the next event is looked for at `other`


class Instruction(NamedTuple):
    code: Code
    at: int = 0
    other: int = 0
    first: int = 0
    second: int = 0


class Guard(NamedTuple):
    """An operand, by its position, has to be one of these words."""

    position: int
    words: range

    @staticmethod
    def exactly(position: int, value: Any) -> Guard:
        word = word_of(value)
        return Guard(position, range(word, word + 1))

    @property
    def length(self) -> int:
        """The number of its instructions."""
        return 2 if self.words.step > 1 else 1

    def instructions(self, operands: Words, otherwise: int) -> list[Instruction]:
        at, words = operands.at(self.position), self.words
        within = Instruction(Code.WITHIN, at, otherwise, words.start, words.stop - 1)
        aligned = Instruction(Code.ALIGNED, at, otherwise, words.start, words.step)
        return [within, aligned][: self.length]


@dataclass(eq=False)
class Event:
    number: int
    guards: Sequence[Guard]
    actions: Sequence[Instruction]
    following: list[Event] = field(default_factory=list)

    def accepts(self, number: int, words: Sequence[int]) -> bool:
        return number == self.number and all(words[k] in allowed for k, allowed in self.guards)

    @property
    def length(self) -> int:
        """The number of its instructions."""
        return sum(guard.length for guard in self.guards) + len(self.actions) + 2

    def instructions(self, operands: Words, otherwise: int, following: int) -> list[Instruction]:
        """It goes on at one of those two addresses, which are 0 where there is no event."""
        guards = (x for guard in self.guards for x in guard.instructions(operands, otherwise))
        expect = Instruction(Code.EXPECT, 0, otherwise, self.number)
        return [expect, *guards, *self.actions, Instruction(Code.DONE, other=following)]


class Words:
    """Memory that instructions refer to."""

    def __init__(self, contents: int | bytes, is_cleared: bool = True) -> None:
        """So many words start as zeros if it `is_cleared`, which a large buffer does not repay."""
        self.array: NDArray[np.int64]
        if isinstance(contents, int):
            self.array = (np.zeros if is_cleared else np.empty)(contents, np.int64)
        else:
            self.array = np.frombuffer(bytearray(contents), np.int64)
        self._address = address_of(self.array)

    def at(self, position: int) -> int:
        return self._address + 8 * position


class Tape:
    def __init__(self, tries: Iterable[Sequence[Event]], operands: Words) -> None:
        siblings: dict[Event, Event | None] = {}  # each event, with the one to try after it
        pending = list(tries)
        while pending:
            if (events := pending.pop()) and events[0] not in siblings:
                siblings |= zip(events, [*events[1:], None], strict=True)
                pending += (event.following for event in events)
        sizes = (_LENGTH * event.length for event in siblings)
        *starts, size = itertools.accumulate(sizes, initial=0)
        self._words = Words(size)
        self._addresses = {x: self._words.at(at) for x, at in zip(siblings, starts, strict=True)}
        rows = []
        for event, sibling in siblings.items():
            otherwise = self._addresses[sibling] if sibling else 0
            rows += event.instructions(operands, otherwise, self.address_of(event.following))
        self._words.array[:] = [*itertools.chain(*rows)]

    def address_of(self, events: Sequence[Event]) -> int:
        return self._addresses[events[0]] if events else 0


_LENGTH = len(Instruction._fields)  # in words
_AS_REAL, _AS_INTEGER = struct.Struct("d"), struct.Struct("q")


def word_of(value: Any) -> int:
    """Return a number as the driver holds it. Any other object is 0."""
    if (type := NUMBERS.get(value.__class__)) is None or type.is_complex:
        return 0
    if type.is_float:
        word: int = _AS_INTEGER.unpack(_AS_REAL.pack(value))[0]
        return word
    return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)


def number_in(word: int, kind: type) -> Any:
    return kind(_AS_REAL.unpack(_AS_INTEGER.pack(word))[0] if NUMBERS[kind].is_float else word)
