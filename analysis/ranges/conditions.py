"""What a test implies about the integers in it, and whether their bounds settle it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from liftgpu.analysis.ranges.arithmetic import fits, outcome
from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.ir.budget import spend
from liftgpu.ir.core import Op, Value
from liftgpu.ir.types import Type


@dataclass(frozen=True)
class Logic:
    definitions: Mapping[Value, Op]
    form: Callable[[Value], Poly]
    is_fixed: Callable[[Value], bool]

    def difference(self, test: Op) -> Poly | None:
        """The right side of an integer comparison, less the left."""
        if test.kind in ("lt", "le", "eq", "ne") and test.operands[0].type.is_integer:
            return self.form(test.operands[1]) - self.form(test.operands[0])
        return None

    def assume(self, condition: Value, truth: bool, bounds: Bounds) -> Bounds:
        for part in self._conjuncts(condition, truth):
            bounds = self._assume_simple(*part, bounds)
        return bounds

    def _conjuncts(self, condition: Value, truth: bool) -> Iterator[tuple[Value, bool]]:
        """The simple conditions that follow from it, with their truths. Each comes once."""
        pending, seen = [(condition, truth)], set[tuple[Value, bool]]()
        while pending:
            spend(1)
            if pending[-1] in seen:
                pending.pop()
                continue
            seen.add(pending[-1])
            condition, truth = pending.pop()
            test = None if self.is_fixed(condition) else self.definitions.get(condition)
            if test and test.kind == "not":
                pending.append((test.operands[0], not truth))
            elif test and test.kind == ("and" if truth else "or"):
                pending += ((operand, truth) for operand in reversed(test.operands))
            else:
                yield condition, truth

    def _assume_simple(self, condition: Value, truth: bool, bounds: Bounds) -> Bounds:
        if self.is_fixed(condition):
            return bounds.given(self.form(condition) - 1 if truth else -self.form(condition))
        if not (test := self.definitions.get(condition)):
            return bounds
        gap = self.difference(test)
        if gap is None:
            return bounds
        if test.kind in ("lt", "le"):
            strict = test.kind == "lt"
            return bounds.given(gap - strict if truth else -gap - (not strict))
        if (test.kind == "eq") == truth:
            return self._aligned(test, bounds.given(gap).given(-gap))
        bounds = replace(bounds, nonzero=(*bounds.nonzero, gap, -gap))
        sides = (side for side in (gap, -gap) if bounds.proves(side))
        return next((bounds.given(side - 1) for side in sides), bounds)

    def _aligned(self, test: Op, bounds: Bounds) -> Bounds:
        """Where `x % d == r`, x is at most the last such number below its bound."""
        remainder = self.definitions.get(test.operands[0])
        if not remainder or remainder.kind != "mod":
            return bounds
        (x, divisor), rest = map(self.form, remainder.operands), self.form(test.operands[1])
        top, d, r = bounds.upper(x).constant, divisor.constant, rest.constant
        if top is None or r is None or not d or d < 0:
            return bounds
        return bounds.given(-x + (top - (top - r) % d))

    def decide(self, condition: Value, truth: bool, bounds: Bounds) -> bool:
        """Whether the condition is sure to have this truth."""
        decided: dict[tuple[Value, bool], bool] = {}  # since conditions may share their parts

        def decide(condition: Value, truth: bool) -> bool:
            spend(1)
            if (key := (condition, truth)) not in decided:
                test = self.definitions.get(condition)
                if test and test.kind == "not":
                    decided[key] = decide(test.operands[0], not truth)
                elif test and test.kind in ("and", "or"):
                    quantifier = all if (test.kind == "and") == truth else any
                    decided[key] = quantifier(decide(x, truth) for x in test.operands)
                else:
                    decided[key] = self._decide_simple(condition, truth, bounds)
            return decided[key]

        return decide(condition, truth)

    def _decide_simple(self, condition: Value, truth: bool, bounds: Bounds) -> bool:
        test = self.definitions.get(condition)
        if test and (gap := self.difference(test)) is not None:
            if test.kind in ("lt", "le"):
                strict = test.kind == "lt"
                return bounds.proves(gap - strict if truth else -gap - (not strict))
            if (test.kind == "eq") == truth:
                return bounds.proves(gap) and bounds.proves(-gap)
            return bounds.proves(gap - 1) or bounds.proves(-gap - 1)
        if test and truth and test.kind.startswith("can_"):
            forms = list(map(self.form, test.operands))
            if known := outcome(test.kind.removeprefix("can_"), forms, Type.I64, bounds):
                return fits(known.value, Type.I64, bounds)
        if self.is_fixed(condition):
            form = self.form(condition)
            return bounds.preconditions.holds(form - 1 if truth else -form)
        return False

    def truth(self, condition: Value, bounds: Bounds) -> bool | None:
        """The one that it is sure to have, if any."""
        return next((x for x in (True, False) if self.decide(condition, x, bounds)), None)
