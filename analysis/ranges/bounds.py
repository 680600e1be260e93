"""Bounds of expressions that are linear in the values which vary within a loop.

A variable's bounds mention only older variables. So an expression is bounded by replacing its
youngest variable with one of that variable's bounds, until only fixed values are left.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.symbolic import Poly, Symbol

# How many replacements one question may try before it settles for each variable's span.
_FUEL = 100
# The longest chain of variables that are each bounded by the one before, which questions follow.
_DEEPEST = 16


@dataclass(frozen=True)
class Span:
    """The integers from `low` to `high`, both included."""

    low: Poly
    high: Poly

    def __add__(self, offset: Poly) -> Span:
        return Span(self.low + offset, self.high + offset)


class Variable(Symbol):
    """An integer that varies within the loop. It lies in `span`, and in each of `relative`."""

    varies = True

    def __init__(self, name: str, span: Span, relative: Sequence[Span] = ()) -> None:
        super().__init__(name)
        self.span = span
        older = (x for ends in relative for end in (ends.low, ends.high) for x in end.variables)
        depth = 1 + max((x.depth for x in older if isinstance(x, Variable)), default=0)
        self.depth: int = depth if depth <= _DEEPEST else 1
        self.relative = relative if depth <= _DEEPEST else ()


@dataclass(frozen=True)
class Bounds:
    """What is known at one point in a kernel: each fact bounds a variable from above or below."""

    preconditions: Preconditions
    facts: Mapping[tuple[Symbol, bool], tuple[Poly, ...]] = field(default_factory=dict)
    nonzero: tuple[Poly, ...] = ()
    needs: tuple[Poly, ...] = ()  # fixed, and not negative if this point is ever reached

    def given(self, fact: Poly) -> Bounds:
        """Return these bounds with the knowledge that `fact` is not negative."""
        if not (variables := fact.variables):
            return replace(self, needs=(*self.needs, fact))
        slope, rest = fact.split(variables[-1])
        if slope.constant not in (1, -1):
            return self
        above = slope.constant == -1
        ends = (*self.facts.get(key := (variables[-1], above), ()), rest if above else -rest)
        return replace(self, facts={**self.facts, key: ends})

    def inequalities(self, variable: Symbol) -> list[Poly]:
        """The facts whose youngest variable this is, each as what is not negative."""
        above, below = (self.facts.get((variable, side), ()) for side in (True, False))
        return [*(end - variable for end in above), *(-end + variable for end in below)]

    def is_unreachable(self) -> bool:
        return any(self.preconditions.holds(-need - 1) for need in self.needs)

    def proves(self, poly: Poly) -> bool:
        """Whether it is never negative."""
        return self.preconditions.holds(self.lower(poly))

    def upper(self, poly: Poly, keep: int = -1) -> Poly:
        """An upper bound in which only variables of age `keep` or older are left."""
        fuel = _FUEL

        def bound(poly: Poly) -> Poly:
            nonlocal fuel
            variables = poly.variables
            if not variables or variables[-1].age <= keep:
                return poly
            variable = variables[-1]
            assert isinstance(variable, Variable)
            slope, rest = poly.split(variable)
            above = self.rises(slope)
            ends = [span.high if above else span.low for span in variable.relative]
            ends += self.facts.get((variable, above), ())
            fuel -= len(ends)
            ends = [*(ends if fuel > 0 else []), variable.span.high if above else variable.span.low]
            choices = [bound(rest + slope * end) for end in dict.fromkeys(ends)]
            return min(choices, key=self._reach) if len(choices) > 1 else choices[0]

        return bound(poly)

    def lower(self, poly: Poly, keep: int = -1) -> Poly:
        return poly if poly.fixed else -self.upper(-poly, keep)

    def span(self, poly: Poly, keep: int = -1) -> Span:
        return Span(self.lower(poly, keep), self.upper(poly, keep))

    def rises(self, slope: Poly) -> bool:
        """Whether a slope is not negative; if it is, that too becomes an entry condition."""
        return self.preconditions.holds(slope) or not self.preconditions.holds(-slope)

    def variable(self, name: str, spans: Iterable[Span]) -> Variable:
        """A new variable that lies in all the spans."""
        spans = list(spans)
        low = max((self.lower(span.low) for span in spans), key=self.preconditions.value)
        high = min((self.upper(span.high) for span in spans), key=self.preconditions.value)
        relative = [span for span in spans if not (span.low.fixed and span.high.fixed)]
        return Variable(name, Span(low, high), relative)

    def _reach(self, poly: Poly) -> int:
        """About how large it is in the present call, halfway through the loops."""
        reach = 0
        for variable in poly.variables:
            assert isinstance(variable, Variable)
            slope, poly = poly.split(variable)
            middle = self.preconditions.value(variable.span.low + variable.span.high) // 2
            reach += self.preconditions.value(slope) * middle
        return int(reach + self.preconditions.value(poly))
