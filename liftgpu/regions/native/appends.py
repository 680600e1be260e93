"""The numbers that a driver appends to lists, which wait in a log until its run has ended."""

from __future__ import annotations

from typing import Any

from liftgpu.regions.native.tape import Code, Instruction, Words, number_in

CAPACITY = 1 << 14  # numbers
# The log's words: the numbers of complete steps, all numbers, and then two words for each.
_SETTLED, _COUNT, _ENTRIES = range(3)


class Appends:
    def __init__(self) -> None:
        self._log = Words(_ENTRIES + 2 * CAPACITY, is_cleared=False)
        self._targets: list[tuple[list[Any], type]] = []

    def logging(self, target: list[Any], kind: type, word: int) -> Instruction:
        """Return the instruction that appends the number in the word at this address."""
        self._targets.append((target, kind))
        return Instruction(Code.LOG, word, self._log.at(_COUNT), len(self._targets) - 1)

    @property
    def settling(self) -> Instruction:
        """That which each step has to end with."""
        return Instruction(Code.COPY, self._log.at(_SETTLED), self._log.at(_COUNT))

    def clear(self) -> None:
        self._log.array[:_ENTRIES] = 0

    def read(self) -> list[tuple[list[Any], Any]]:
        """Return each list with its item, for the steps that are complete."""
        entries = self._log.array[_ENTRIES:].reshape(-1, 2)[: self._log.array[_SETTLED]]
        logged = ((*self._targets[number], word) for number, word in entries.tolist())
        return [(target, number_in(word, kind)) for target, kind, word in logged]
