"""Range analysis: a form for every integer in a kernel, and the checks that cannot fail.

A form is a polynomial that equals the value. It is linear in loop counters and in variables that
stand for what is not linear, such as a load, a remainder, or a value that branches merge.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from liftgpu.analysis.ranges.arithmetic import fits, outcome, whole
from liftgpu.analysis.ranges.bounds import Bounds, Span, Variable
from liftgpu.analysis.ranges.conditions import Logic
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.symbolic import (
    ONE,
    ZERO,
    Poly,
    Symbol,
    derive,
    floor_divide,
    maximum,
    minimum,
)
from liftgpu.ir.budget import spend
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Value
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.operators import PRIMITIVES, Hint, evaluate
from liftgpu.ir.types import Scalar, Type

# CPython would need decades for this many iterations, so no loop is taken to have more.
_FOREVER = Poly.of(1 << 56)
# No form or span is kept beyond these, or each line of `k = k * k + j` would double the work.
_MOST_TERMS = 24
_MOST_DEGREE = 12


@dataclass(frozen=True)
class Loop:
    """`counter` numbers the iterations from 0 to `last`, where the range is linear."""

    trips: Poly  # fixed, and at least the number of iterations
    counter: Variable | None = None
    last: Poly = ZERO


@dataclass(frozen=True)
class Access:
    op: Op
    indices: tuple[Poly, ...]
    bounds: Bounds
    loops: tuple[Label, ...]  # those around it, outermost first

    @property
    def array(self) -> Array:
        array: Array = self.op.attribute
        return array

    @property
    def writes(self) -> bool:
        return self.op.kind != "load"

    @property
    def is_opaque(self) -> bool:
        """Whether it stands for a native function, which may read and write any element."""
        return self.op.kind == "address_of"


def by_array(accesses: Iterable[Access]) -> dict[Array, list[Access]]:
    found: dict[Array, list[Access]] = {}
    for access in accesses:
        found.setdefault(access.array, []).append(access)
    return found


@dataclass
class Ranges:
    preconditions: Preconditions
    definitions: Mapping[Value, Op]
    forms: dict[Value, Poly] = field(default_factory=dict)  # of other types too, if fixed
    loops: dict[Label, Loop] = field(default_factory=dict)
    accesses: dict[Op, Access] = field(default_factory=dict)
    needless: set[Op] = field(default_factory=set)
    hints: dict[Op, Hint] = field(default_factory=dict)
    sizes: dict[Array, Poly] = field(default_factory=dict)  # the most elements of a local array
    # For a form that is a remainder or a quotient: the dividend, and the fixed divisor.
    remainders: dict[Poly, tuple[Poly, Poly]] = field(default_factory=dict)
    quotients: dict[Poly, tuple[Poly, Poly]] = field(default_factory=dict)
    places: dict[Op | Label, Bounds] = field(default_factory=dict)  # a loop or scope by its label
    state: frozenset[Value] = frozenset()  # what the outermost loop carries

    @property
    def logic(self) -> Logic:
        return Logic(self.definitions, self.form, self.is_fixed)

    def form(self, value: Value) -> Poly:
        if not isinstance(value, Const):
            return self.forms[value]
        if value.type.is_float or value.type.is_complex:
            return derive(_literal(value))
        return Poly.of(int(value.value))

    def within(self, block: Block) -> list[Access]:
        return [self.accesses[op] for op in block.walk() if op in self.accesses]

    def size(self, array: Array) -> Poly:
        """Fixed, and at least the number of its elements."""
        if array.local:
            return self.sizes[array]
        return math.prod(map(self.form, array.shape), start=ONE)

    def is_fixed(self, value: Value) -> bool:
        """Whether the guard can compute it before the loop starts."""
        return isinstance(value, Const) or (value in self.forms and self.forms[value].fixed)

    def always_runs(self, loop: Op) -> bool:
        """Whether it has at least one iteration."""
        found = self.loops[loop.attribute]
        return bool(found.counter) and self.places[loop.attribute].proves(found.last)


@dataclass(frozen=True)
class _Change:
    """What one iteration does to a carried integer."""

    step: Span
    next: Span  # unless it stays as it is


def analyse(
    kernel: Kernel,
    preconditions: Preconditions,
    margins: Mapping[Label, int] | None = None,
    depth: int = 1,
) -> Ranges:
    """Find the range of each integer.

    With `margins`, that is only for iterations so many away from both ends of those loops.

    The first walk learns how carried integers change, and the next uses that. Each further walk,
    up to `depth`, bounds those that pass through one more loop.
    """
    changes: dict[Value, _Change] = {}
    ranges = _Walk(kernel, preconditions, changes, margins or {}).ranges
    for _ in range(depth if changes else 0):
        ranges = _Walk(kernel, preconditions, changes, margins or {}).ranges
    return ranges


@functools.lru_cache(maxsize=1024)
def _literal(value: Const) -> Callable[[], Scalar]:
    return lambda: value.value


@functools.cache
def _primitive(kind: str, types: tuple[Type, ...], result: Type) -> Callable[..., Scalar]:
    def function(*operands: Any) -> Scalar:
        # An operand can be beyond its type on a path that a failing check closes.
        if any(
            t.is_integer and not t.low <= x <= t.high for t, x in zip(types, operands, strict=True)
        ):
            return 0
        return evaluate(kind, types, result, *operands)

    return function


def _is_small(*polys: Poly) -> bool:
    return all(len(x.terms) <= _MOST_TERMS and x.degree <= _MOST_DEGREE for x in polys)


def _hull(spans: Sequence[Span]) -> Span:
    return Span(minimum(*(s.low for s in spans)), maximum(*(s.high for s in spans)))


class _Walk:
    def __init__(
        self,
        kernel: Kernel,
        preconditions: Preconditions,
        changes: dict[Value, _Change],
        margins: Mapping[Label, int],
    ) -> None:
        self._definitions = kernel.body.definitions()
        params = {param: Poly.of(symbol) for param, symbol in preconditions.symbols.items()}
        self.ranges = Ranges(preconditions, self._definitions, params)
        outermost = (op for op in kernel.body.ops if op.kind in LOOPS)
        self.ranges.state = frozenset(x for loop in outermost for x in loop.carried)
        self._form = self.ranges.form
        self._logic = self.ranges.logic
        self._margins = margins
        self._changes = changes
        self._arrivals: defaultdict[Label, list[tuple[Op, Bounds]]] = defaultdict(list)
        self._block(kernel.body, Bounds(preconditions), frozenset(), ())

    def _block(
        self, block: Block, bounds: Bounds, checked: frozenset[object], loops: tuple[Label, ...]
    ) -> None:
        """`checked` holds the primitives that a passed check keeps from wrapping."""
        spend(4 * len(block.ops))
        for op in block.ops:
            self.ranges.places[op.attribute if op.bodies and op.attribute else op] = bounds
            match op.kind:
                case "check":
                    condition = op.operands[0]
                    if self._logic.decide(condition, True, bounds):
                        self.ranges.needless.add(op)
                    else:
                        bounds = self._logic.assume(condition, True, bounds)
                    if (test := self._definitions.get(condition)) and test.kind.startswith("can_"):
                        checked |= {(test.kind.removeprefix("can_"), *test.operands)}
                case "if":
                    for truth, arm in zip((True, False), op.bodies, strict=True):
                        self._block(
                            arm, self._logic.assume(op.operands[0], truth, bounds), checked, loops
                        )
                case "jump":
                    self._arrivals[op.attribute].append((op, bounds))
                case "scope":
                    age = Symbol().age
                    self._block(op.body, bounds, checked, loops)
                    arrivals = self._arrivals[op.attribute]
                    for k, result in enumerate(op.results):
                        self._merge(result, [(j.operands[k], b) for j, b in arrivals], age, bounds)
                case "for" | "loop":
                    self._loop(op, bounds, checked, (*loops, op.attribute))
                case "load" | "store":
                    indices = tuple(map(self._form, op.operands[: len(op.attribute.shape)]))
                    self.ranges.accesses[op] = Access(op, indices, bounds, loops)
                    for result in op.results:
                        self._bind(result, [], bounds)
                case "address_of":
                    self.ranges.accesses[op] = Access(op, self._anywhere(op, bounds), bounds, loops)
                    self._bind(op.result, [], bounds)
                case "scan" | "across" | "latest" | "call_pure_extern" | "call_extern":
                    for result in op.results:
                        self._bind(result, [], bounds)
                case "strip":
                    outermost = self.ranges.loops[loops[0]]
                    assert outermost.counter
                    left = outermost.last + 1 - outermost.counter
                    self._bind(op.result, [Span(ONE, left)], bounds)
                case "allocate":
                    lengths = (maximum(bounds.upper(self._form(x)), ZERO) for x in op.operands)
                    size = math.prod(lengths, start=ONE)  # an unrolled loop makes it again
                    sizes = self.ranges.sizes
                    sizes[op.attribute] = maximum(size, sizes.get(op.attribute, size))
                case kind if kind in PRIMITIVES:
                    self._apply(op, bounds, (kind, *op.operands) in checked)

    def _anywhere(self, op: Op, bounds: Bounds) -> tuple[Poly, ...]:
        """Return subscripts that may be those of any element of the operation's array."""
        array = op.attribute
        lengths = (_FOREVER if array.local else self._form(length) for length in array.shape)
        return tuple(Poly.of(bounds.variable("any", [Span(ZERO, n - 1)])) for n in lengths)

    def _bind(self, value: Value, spans: Sequence[Span], bounds: Bounds) -> None:
        """Give an integer a variable of its own."""
        if value.type.is_integer:
            small = (span for span in spans if _is_small(span.low, span.high))
            variable = bounds.variable(value.name, [*small, whole(value.type)])
            self.ranges.forms[value] = Poly.of(variable)

    def _apply(self, op: Op, bounds: Bounds, checked: bool) -> None:
        result, types = op.result, tuple(x.type for x in op.operands)
        known = None
        if result.type.is_integer and all(type.is_integer for type in types):
            known = outcome(op.kind, list(map(self._form, op.operands)), result.type, bounds)
        if known and not (checked or op.kind == "wrap" or fits(known.value, result.type, bounds)):
            known = None
        if known and known.hint:
            self.ranges.hints[op] = known.hint
        if known and isinstance(known.value, Poly) and _is_small(known.value):
            self.ranges.forms[result] = known.value
        elif all(map(self.ranges.is_fixed, op.operands)) and not PRIMITIVES[op.kind].approximate:
            function = _primitive(op.kind, types, result.type)
            self.ranges.forms[result] = derive(function, *map(self._form, op.operands), degree=1)
        elif known and isinstance(known.value, Poly):
            self._bind(result, [bounds.span(known.value)], bounds)
        elif known:
            assert isinstance(known.value, Span)
            self._bind(result, [known.value, *known.also], bounds)
            self._note_division(op)
        elif op.kind == "select" and result.type.is_integer:
            test, *arms = op.operands
            ways = [(x, self._logic.assume(test, x is arms[0], bounds)) for x in arms]
            self._merge(result, ways, Symbol().age, bounds, self._extreme(op))
        else:
            self._bind(result, [whole(Type.BOOL)] if types == (Type.BOOL,) else [], bounds)

    def _note_division(self, op: Op) -> None:
        dividend, divisor = self._form(op.operands[0]), self._form(op.operands[-1])
        if op.kind in ("shr", "and"):
            if (n := divisor.constant) is None or not 0 <= n < (
                64 if op.kind == "shr" else 1 << 62
            ):
                return
            if op.kind == "and" and n & (n + 1):
                return
            divisor = Poly.of(1 << n if op.kind == "shr" else n + 1)
        if divisor.fixed and op.kind in ("mod", "wrap", "and"):
            self.ranges.remainders[self._form(op.result)] = dividend, divisor
        elif divisor.fixed and op.kind in ("floordiv", "shr"):
            self.ranges.quotients[self._form(op.result)] = dividend, divisor

    def _extreme(self, select: Op) -> list[Span]:
        """The lesser of two values is below both, and the greater above both."""
        test = self._definitions.get(select.operands[0])
        if not (test and test.kind in ("lt", "le") and (gap := self._logic.difference(test))):
            return []
        (a, b), limits = map(self._form, select.operands[1:]), whole(select.result.type)
        if gap == b - a:
            return [Span(limits.low, a), Span(limits.low, b)]
        return [Span(a, limits.high), Span(b, limits.high)] if gap == a - b else []

    def _merge(
        self,
        result: Value,
        ways: Sequence[tuple[Value, Bounds]],
        age: int,
        bounds: Bounds,
        known: Sequence[Span] = (),
    ) -> None:
        """Bind a value that comes one of several ways, each made of variables up to `age`."""
        if not result.type.is_integer:
            return
        forms = [(self._form(value), there) for value, there in ways]
        if len({form for form, _ in forms}) == 1:
            self.ranges.forms[result] = forms[0][0]
            return
        spans = [*known, _hull([there.span(form) for form, there in forms])]
        # What the ways share stays exact, so that `n` or `n + 1` is known to be near `n`.
        outer = [Bounds(bounds.preconditions).upper(form, age) for form, _ in forms]
        shared = set.intersection(*(set(form.terms.items()) for form in outer))
        base = Poly({m: f for m, f in shared if any(symbol.varies for symbol in m)})
        if base != ZERO:
            spans.append(_hull([there.span(form - base) for form, there in forms]) + base)
        self._bind(result, spans, bounds)

    def _loop(
        self, op: Op, bounds: Bounds, checked: frozenset[object], loops: tuple[Label, ...]
    ) -> None:
        integers = [(k, p, op.inits[k]) for k, p in enumerate(op.carried) if p.type.is_integer]
        if op.kind == "for":
            loop, inside = self._range(op, bounds)
        else:
            limits = [self._limit(param, init, bounds) for _, param, init in integers]
            loop, inside = Loop(min([*limits, _FOREVER], key=bounds.preconditions.value)), bounds
        self.ranges.loops[op.attribute] = loop
        for _, param, init in integers:
            self._bind(param, self._carried(param, init, loop, bounds), bounds)
        self._block(op.body, inside, checked, loops)
        arrivals = self._arrivals[op.attribute]
        for k, param, init in integers:
            ways = [(self._form(jump.operands[k]), there) for jump, there in arrivals]
            ways = ways or [(self._form(param), bounds)]
            changed = [way for way in ways if way[0] != self._form(param)] or ways
            self._changes[param] = _Change(
                _hull([there.span(form - self._form(param)) for form, there in ways]),
                _hull([there.span(form) for form, there in changed]),
            )
            if op.results:
                self._bind(op.results[k], self._carried(param, init, loop, bounds), bounds)

    def _range(self, op: Op, bounds: Bounds) -> tuple[Loop, Bounds]:
        """Bind the index of a `for` loop."""
        start, stop, step = map(self._form, op.operands[: LOOPS["for"][0]])
        index = op.body.params[0]
        sign = 1 if bounds.proves(step - 1) else -1 if bounds.proves(-step - 1) else 0
        if not sign:
            ends = _hull([bounds.span(start), bounds.span(stop)])
            self._bind(index, [ends], bounds)
            return Loop(minimum(ends.high - ends.low, _FOREVER)), bounds
        distance = (stop - start) * sign - 1
        if step.constant == sign or (step.fixed and distance.fixed):
            last = floor_divide(distance, step * sign)
            margin = Poly.of(self._margins.get(op.attribute, 0))
            counter = bounds.variable(index.name, [Span(margin, last - margin)])
            self.ranges.forms[index] = start + step * counter
            return Loop(maximum(counter.span.high + margin + 1, ZERO), counter, last), bounds.given(
                last
            )
        self._bind(index, [Span(start, stop - 1) if sign > 0 else Span(stop + 1, start)], bounds)
        last = floor_divide(bounds.upper(distance), bounds.lower(step * sign))
        return Loop(maximum(last + 1, ZERO)), bounds

    def _limit(self, param: Value, init: Value, bounds: Bounds) -> Poly:
        """The most iterations that a loop can have, judged by one carried integer."""
        if change := self._changes.get(param):
            start = bounds.span(self._form(init))
            if bounds.preconditions.holds(change.step.low - 1):
                return maximum(change.next.high - start.low, ZERO) + 1
            if bounds.preconditions.holds(-change.step.high - 1):
                return maximum(start.high - change.next.low, ZERO) + 1
        return _FOREVER

    def _carried(self, param: Value, init: Value, loop: Loop, bounds: Bounds) -> list[Span]:
        if not (change := self._changes.get(param)):
            return []
        down, up = minimum(change.step.low, ZERO), maximum(change.step.high, ZERO)
        start = self._form(init)
        drift = Span(down * loop.trips, up * loop.trips)
        return [drift + start, _hull([bounds.span(start), change.next])]
