"""Preconditions: what the analyses ask about the values with which a loop is entered.

The analyses work on symbols, but may ask whether a fixed polynomial is not negative. The answer
comes from the values of the present call, and is noted. Whatever was concluded then holds for
every later call that gives the same answers, which the guard tests without analysing again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from liftgpu.analysis.ranges.symbolic import Derived, Poly, Symbol, compile_function
from liftgpu.ir.core import Value
from liftgpu.ir.types import Scalar

# Items for a local array whose length the data decide. A plan starts with the first, and takes the
# next while its iterations keep faulting. If even the most does not help, room was not the cause.
ROOMS = (1 << 12, 1 << 16, 1 << 20, 1 << 12)


@dataclass(frozen=True)
class CompiledPreconditions:
    ask: Callable[..., tuple[bool, ...]]
    answers: tuple[bool, ...]

    def match(self, scalars: Sequence[Scalar]) -> bool:
        """Whether analysing these values would give the same result."""
        return self.ask(*scalars) == self.answers

    def admit(self, scalars: Sequence[Scalar]) -> bool:
        """Whether the result is right for these values, though a better one may exist."""
        return all(
            now or not then for now, then in zip(self.ask(*scalars), self.answers, strict=True)
        )


class Preconditions:
    def __init__(
        self,
        params: Sequence[Value],
        scalars: Sequence[Scalar],
        repeats: int = 1,
        room: int = ROOMS[0],
    ) -> None:
        self.repeats = repeats  # about how often a time loop around it will launch the kernel
        self._room = room
        self.has_guessed_room = False
        self.symbols = {param: Symbol(param.name) for param in params}
        self._values: dict[Symbol, Any] = dict(zip(self.symbols.values(), scalars, strict=True))
        self._answers: dict[Poly, bool] = {}

    def holds(self, poly: Poly) -> bool:
        """Whether it is at least zero. Only a yes may be relied on."""
        if (constant := poly.constant) is not None:
            return constant >= 0
        if poly not in self._answers:
            self._answers[poly] = self.value(poly) >= 0
        return self._answers[poly]

    def guess_room(self) -> int:
        """Return the items for a local array that nothing bounds. To need more is a fault."""
        self.has_guessed_room = True
        return self._room

    @property
    def questions(self) -> list[Poly]:
        return list(self._answers)

    def value(self, poly: Poly) -> Any:
        """Evaluate it for the present call, as a guide among choices that are all right."""
        match list(poly.terms.items()):
            case [((symbol,), 1)]:  # the only form of what is not an integer
                return self._symbol(symbol)
        return sum(math.prod(map(self._symbol, m), start=f) for m, f in poly.terms.items())

    def _symbol(self, symbol: Symbol) -> Any:
        if symbol not in self._values:
            assert isinstance(symbol, Derived), "a varying symbol has no value on entry"
            self._values[symbol] = symbol.function(*map(self.value, symbol.arguments))
        return self._values[symbol]

    def conditions(self) -> CompiledPreconditions:
        """Compile the questions so far. Of those that differ by a constant, two are enough."""
        tightest: dict[tuple[Poly, bool], Poly] = {}
        for poly, answer in self._answers.items():
            offset = poly.offset
            rival = tightest.setdefault((poly - offset, answer), poly).offset
            if (offset < rival) == answer:
                tightest[poly - offset, answer] = poly
        ask = compile_function(list(self.symbols.values()), tightest.values(), ">=0")
        return CompiledPreconditions(ask, tuple(answer for _, answer in tightest))
