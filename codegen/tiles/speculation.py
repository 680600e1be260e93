"""Branching code as straight code that any lane may run, with a mask for the path that it takes.

Every path is computed, so nothing may trap or have an effect. A path is given up at whatever
straight code cannot do, such as a failed check. Some operations have no vector instruction, and
are replaced by cheaper ones that agree with them nearly always. The path is given up where they
might not.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.ranges.symbolic import Poly
from liftgpu.codegen.tiles.item import Item
from liftgpu.ir.builder import Builder, constant
from liftgpu.ir.core import FALSE, LOOPS, TRUE, Block, Const, Label, Op, Value, integer
from liftgpu.ir.kernel import WRITES, Array, array_of
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.types import Type

_ALIGNING = 1.5 * 2.0**52  # adding it to a whole float puts that in the lowest bits
_LENGTHS = 1e-30, 1e30  # that a float holds as normal numbers, and a double with their squares
_ROUNDING = {Type.F32: 2.0**-18, Type.F64: 2.0**-46}  # many times the error in a length's square


class Arrival(NamedTuple):
    """The lanes that take a jump, and its operands."""

    mask: Value
    values: Sequence[Value]


class Inner(NamedTuple):
    """Where the lanes are in an inner loop, of which they take one iteration at a time."""

    is_under_way: Value
    params: Sequence[Value]


class _Verdict(NamedTuple):
    """What is known of a condition. In a lane that is in doubt, neither holds."""

    true: Value
    false: Value


class Speculator:
    def __init__(self, item: Item, ranges: Ranges, loop: Op) -> None:
        self.builder = Builder()
        self.mask: Value = TRUE  # the lanes that have come this far
        self._ranges = ranges
        self._item = item
        self._loop = loop
        self._definitions = item.block.definitions()
        self._forms = {x: ranges.form(x) for x in (*item.kernel.body.params, *item.indices)}
        self._values: dict[Value, Value] = {}
        self._arrivals: defaultdict[Label, list[Arrival]] = defaultdict(list)
        self._verdicts: dict[Value, _Verdict] = {}
        self._squares: dict[Value, Value] = {}  # of the results of `hypot`, roughly
        self._parities: dict[Value, Value] = {}  # the integers whose lowest bits these are
        self._stored: set[Array | None] = set()
        self._before_loop = True
        self._entry: Arrival | None = None
        self._resumed: Inner | None = None  # as it was before this iteration
        self.inner: Inner | None = None

    def approach(self) -> Arrival | None:
        """Go as far as the loop, and return its operands. Effects on the way are left out."""
        self._ops(self._item.ops)
        self._before_loop = False
        return self._entry

    def iteration(self, params: Sequence[Value], in_range: bool) -> Arrival | None:
        """Go round once. A path is given up at an effect, or where it leaves the loop.

        `in_range` says that the index is one of the loop's in every lane, whatever the mask.
        """
        loop = self._loop
        if in_range:
            self._forms[loop.body.params[0]] = self._ranges.form(loop.body.params[0])
        self._values.update(zip(loop.body.params, params, strict=True))
        self._resumed, self.inner = self.inner, None
        self._ops(loop.body.ops)
        return self._merged(loop.attribute)

    def next_index(self, index: Value, stop: Value, step: Value) -> tuple[Value, Value]:
        """Return whether a `for` loop's index is in its range, and the index that follows."""
        apply = self.builder.apply
        if not (isinstance(step, Const) and abs(step.value) == 1):
            self.require(apply("can_add", index, step))
        tests = apply("lt", index, stop), apply("lt", stop, index)
        return self.select(apply("lt", integer(0), step), *tests), apply("add", index, step)

    def _step_inner(self, loop: Op, operands: Sequence[Value], inner: Inner) -> None:
        """The lanes that go round again leave the mask, and are noted in `inner`."""
        starts = (self._settled(operands[k]) for k in starting_places(loop))
        params = [
            self.select(inner.is_under_way, *x) for x in zip(inner.params, starts, strict=True)
        ]
        self._values.update(zip(loop.body.params, params, strict=True))
        following, finished = list[Value](), FALSE
        if loop.kind == "for":
            inside, *following = self.next_index(params[0], *operands[1:3])
            finished = self._all(self.mask, self.builder.apply("not", inside))
            self._values.update(zip(loop.results, params[1:], strict=True))
            self.require(inside)
        self._ops(loop.body.ops)
        if again := self._merged(loop.attribute):
            self.inner = Inner(again.mask, [*following, *again.values])
        self.mask = finished

    def require(self, *conditions: Value) -> None:
        self.mask = self._all(self.mask, *conditions)

    def _all(self, *conditions: Value) -> Value:
        return functools.reduce(functools.partial(self.builder.apply, "and"), conditions)

    def _ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if self.mask == FALSE or (self._before_loop and self._entry):
                return
            self.builder.position = op.position
            self._op(op, [self._values.get(x, x) for x in op.operands])

    def _op(self, op: Op, operands: list[Value]) -> None:
        match op.kind:
            case "jump":
                values = list(map(self._settled, operands))
                self._arrivals[op.attribute].append(Arrival(self.mask, values))
            case "if":
                before = self.mask
                for arm, test in zip(op.bodies, self._verdict(operands[0]), strict=True):
                    self.mask = self._all(before, test)
                    self._ops(arm.ops)
            case "scope":
                self._ops(op.body.ops)
                self.mask, results = self._merged(op.attribute) or Arrival(FALSE, ())
                self._values.update(zip(op.results, results, strict=False))
            case "check" | "deferred_check":
                self.require(self._verdict(operands[0]).true)
            case "load" if op.attribute not in self._stored:
                self._values[op.result] = self._load(op, operands)
            case "poll":
                pass
            case kind if kind in PRIMITIVES:
                self._values[op.result] = self._primitive(kind, operands, op.result.type)
            case _ if op is self._loop:
                values = list(map(self._settled, operands))
                self._entry = Arrival(self.mask, values)
            case kind if kind in LOOPS and self._resumed:
                self._step_inner(op, operands, self._resumed)
            case kind if kind in (*WRITES, "accumulate", "record") and self._before_loop:
                self._stored.add(array_of(op))
            case _:
                self.mask = FALSE

    def _merged(self, label: Label) -> Arrival | None:
        if not (arrivals := self._arrivals.pop(label, None)):
            return None
        mask, values = arrivals.pop()
        for other in reversed(arrivals):
            values = [self.select(other.mask, *x) for x in zip(other.values, values, strict=True)]
            mask = self.builder.apply("or", other.mask, mask)
        return Arrival(mask, values)

    def select(self, test: Value, a: Value, b: Value) -> Value:
        """Vectors hold the parts of a complex number apart, and select no masks."""
        apply = self.builder.apply
        if a.type.is_complex:
            parts = (self.select(test, *x) for x in zip(self.parts(a), self.parts(b), strict=True))
            return apply("complex", *parts, type=a.type)
        if a.type is Type.BOOL and a != b:
            return apply("or", self._all(test, a), self._all(apply("not", test), b))
        return apply("select", test, a, b)

    def parts(self, number: Value) -> list[Value]:
        return [self.builder.apply(x, number, type=number.type.part) for x in ("real", "imag")]

    def _load(self, load: Op, indices: Sequence[Value]) -> Value:
        """Unless its element is sure to be in the array and its footprint, it keeps a branch."""
        builder, array, plain = self.builder, load.attribute, Bounds(self._ranges.preconditions)
        axes = zip(map(self._form, load.operands), map(self._ranges.form, array.shape), strict=True)
        inside = (x is not None and plain.proves(x) and plain.proves(n - x - 1) for x, n in axes)
        if self.mask == TRUE or all(inside):
            return builder.load(array, indices, steady=True)
        label, element = Label(), replace(load, operands=(*indices,), results=(Value(array.type),))
        taken = Block((), (element, Op("jump", element.results, attribute=label)))
        skipped = Block((), (Op("jump", (constant(0, array.type),), attribute=label),))
        branch = Block((), (Op("if", (self.mask,), bodies=(taken, skipped)),))
        return builder.emit("scope", (), [Value(array.type)], label, [branch]).result

    def is_fixed(self, value: Value) -> bool:
        """Whether an integer of the item's is the same in every lane, whatever the mask."""
        return (form := self._form(value)) is not None and form.fixed

    def _form(self, value: Value) -> Poly | None:
        """Return the form of a subscript, if it owes nothing to a branch or a check."""
        if isinstance(value, Const):
            return Poly.of(value.value)
        if value in self._forms:
            return self._forms[value]
        op = self._definitions.get(value)
        if not op or op.kind not in ("add", "sub", "mul"):
            return None
        a, b = map(self._form, op.operands)
        if a is None or b is None:
            return None
        return a * b if op.kind == "mul" else a + b if op.kind == "add" else a - b

    def _verdict(self, condition: Value) -> _Verdict:
        known = self._verdicts.get(condition)
        return known or _Verdict(condition, self.builder.apply("not", condition))

    def _settled(self, value: Value) -> Value:
        """Return a value for any use. If it is a condition, the lanes in doubt are given up."""
        if not (verdict := self._verdicts.get(value)):
            return value
        self.require(self.builder.apply("or", *verdict))
        return verdict.true

    def _primitive(self, kind: str, operands: list[Value], type: Type) -> Value:
        apply = self.builder.apply
        if verdict := self._judged(kind, operands):
            self._verdicts[result := Value(Type.BOOL)] = verdict
            return result
        operands = list(map(self._settled, operands))
        if kind == "select":
            return self.select(*operands)
        if kind in ("floordiv", "mod") and type.is_integer and not self._before_loop:
            return self._divided(kind, *operands)
        one = constant(1, operands[0].type)
        if kind in ("eq", "ne") and (odd := self._is_odd(*operands)):
            return odd if (kind == "eq") == (one in operands) else apply("not", odd)
        result = apply(kind, *operands, type=type)
        if kind == "and" and type.is_integer and one in operands:
            self._parities[result] = operands[operands[0] == one]
        if kind == "convert" and type.is_integer and operands[0] in self._parities:
            self._parities[result] = self._parities[operands[0]]
        if kind in ("hypot", "pyhypot"):
            parts = [self.builder.convert(x, Type.F64) for x in operands]
            self._squares[result] = apply("add", *(apply("mul", x, x) for x in parts))
        return result

    def _is_odd(self, a: Value, b: Value) -> Value | None:
        """Test a lowest bit as a sign. GCC would cast it to a bool, which it cannot vectorise."""
        for bit, other in ((a, b), (b, a)):
            if bit in self._parities and isinstance(other, Const) and other.value in (0, 1):
                whole = self.builder.convert(self._parities[bit], Type.I64)
                sign = self.builder.apply("shl", whole, integer(63))
                return self.builder.apply("lt", sign, integer(0))
        return None

    def _judged(self, kind: str, operands: Sequence[Value]) -> _Verdict | None:
        """Return the verdict on a condition that may be in doubt, and None for any other."""
        apply, first = self.builder.apply, operands[0]
        if kind in ("not", "and", "or") and any(x in self._verdicts for x in operands):
            trues, falses = zip(*map(self._verdict, operands), strict=True)
            if kind == "not":
                return _Verdict(*falses, *trues)
            return _Verdict(apply(kind, *trues), apply("or" if kind == "and" else "and", *falses))
        if kind == "can_mul":
            return _Verdict(self._is_small_product(*operands), FALSE)
        if kind == "isnan":  # which checks allow for, and which seldom holds
            return _Verdict(FALSE, apply("not", apply(kind, first)))
        if kind == "isfinite" and first in self._squares:
            return _Verdict(apply("lt", self._squares[first], _real(_LENGTHS[1] ** 2)), FALSE)
        if kind in ("lt", "le") and first in self._squares:
            return self._is_shorter(*operands)
        if kind in ("lt", "le") and operands[1] in self._squares:
            return _Verdict(*reversed(self._is_shorter(operands[1], first)))
        return None

    def _is_shorter(self, length: Value, limit: Value) -> _Verdict:
        """Compare squares in place of a result of `hypot`. Near a tie there is no verdict."""
        apply, square = self.builder.apply, self._squares[length]
        least, most = map(_real, _LENGTHS)
        if (bound := self._squares.get(limit)) is None:
            limit = self.builder.convert(limit, Type.F64)
            bound = apply("mul", limit, apply("fabs", limit))
        usual = self._all(
            apply("lt", apply("mul", least, least), bound),
            apply("lt", bound, apply("mul", most, most)),
        )
        bound = apply("select", usual, bound, _real(math.nan))
        below, above = (apply("mul", bound, _real(1 + x * _ROUNDING[length.type])) for x in (-1, 1))
        return _Verdict(apply("lt", square, below), apply("lt", above, square))

    def _is_small_product(self, a: Value, b: Value) -> Value:
        apply = self.builder.apply
        for factor, other in ((a, b), (b, a)):
            if isinstance(factor, Const):
                most = Type.I64.high // max(abs(factor.value), 1)
                return self._is_within(other, -most, most)
        product = apply("mul", *(self.builder.convert(x, Type.F64) for x in (a, b)))
        return apply("lt", apply("fabs", product), _real(2.0**62))

    def _is_within(self, value: Value, low: int, high: int) -> Value:
        apply = self.builder.apply
        return self._all(apply("le", integer(low), value), apply("le", value, integer(high)))

    def _divided(self, kind: str, a: Value, b: Value) -> Value:
        """Vectors divide no integers. So they shift, or divide floats and test the remainder."""
        apply = self.builder.apply
        if isinstance(b, Const) and b.value > 0 and b.value.bit_count() == 1:
            if kind == "mod":
                return self._primitive("and", [a, Const(b.value - 1, a.type)], a.type)
            return apply("shr", a, Const(b.value.bit_length() - 1, a.type))
        if (type := a.type) is not Type.I64:
            a, b = (self.builder.convert(n, Type.I64) for n in (a, b))
            if type is Type.U64:
                self.require(apply("le", integer(0), a))
            return self.builder.convert(self._divided(kind, a, b), type)
        x, y = (self.builder.convert(n, Type.F64) for n in (a, b))
        x = apply("add", x, _real(0.5))  # so that rounding takes no multiple of `b` below itself
        if isinstance(y, Const):
            estimate = apply("floor", apply("mul", x, apply("div", _real(1.0), y)))
        else:
            estimate = apply("floor", apply("div", x, y))
        digits = (apply("add", n, _real(_ALIGNING)) for n in (estimate, _real(0.0)))
        quotient = apply("sub", *(apply("bits", n, type=Type.I64) for n in digits))
        rest = apply("sub", a, apply("mul", quotient, b))
        self.require(
            apply("lt", apply("fabs", estimate), _real(_ALIGNING / 4)),
            self._is_within(b, 1, 1 << 62),
            apply("le", integer(0), rest),
            apply("lt", rest, b),
        )
        return rest if kind == "mod" else quotient


def starting_places(loop: Op) -> list[int]:
    """Return the positions of the operands from which a loop's parameters start."""
    return [k for k in range(len(loop.operands)) if loop.kind == "loop" or k not in (1, 2)]


def _real(value: float) -> Value:
    return Const(value, Type.F64)
