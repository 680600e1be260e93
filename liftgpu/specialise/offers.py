"""The candidates of select reductions, `min` and `max`, as ranked offers for last values.

A rank is an integer that orders candidates as the loop's own comparison does. Where classes do not
allow one, the variable is a recurrence after all.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from liftgpu.errors import Declined, Reason, Recurrence
from liftgpu.ir.core import FALSE, TRUE, Block, Value, integer
from liftgpu.ir.kernel import Array, Kernel, LastPrivate
from liftgpu.ir.types import NUMBERS, PYTHON_NUMBERS, Type
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue, Number, Static
from liftgpu.specialise.core.paths import PathEnds
from liftgpu.specialise.core.scalars import Num, Scalars
from liftgpu.specialise.core.specialiser import Specialiser
from liftgpu.specialise.library.text import strings
from liftgpu.specialise.outputs import Standing, record

_UFUNCS = (np.maximum, np.minimum, np.fmax, np.fmin)
# A comparison of one of these with another type may round, or cannot be ranked in 64 bits.
_NARROW = frozenset({Type.F16, Type.F32, Type.U64})
_STEADY = (
    Number,
    Static,
    abstract.Tuple,
    abstract.Choice,
    abstract.Range,
    abstract.Module,
    abstract.Slice,
)


class Offers:
    def __init__(self, walk: Specialiser) -> None:
        self._walk = walk
        self._paths = walk.paths
        self._builder = walk.builder
        self._objects = walk.objects
        self._steady: dict[Array | None, str] = {}  # None is for all that is not local

    def verify(self, kernel: Kernel) -> None:
        for array in kernel.written:
            if variable := self._steady.get(array, None if array.local else self._steady.get(None)):
                raise Recurrence(variable)
        forms: dict[str, object] = {}
        for last in kernel.outputs:
            if isinstance(last, LastPrivate):
                form = (last.scale, last.item and last.item[1])
                if forms.setdefault(last.variable, form) != form:
                    raise Recurrence(last.variable)

    def aside(self, names: Sequence[str], run: Callable[[], object]) -> NoReturn:
        """Code that wins also runs where CPython's would lose, so it must have no effect."""
        start = len(self._builder.ops)
        with contextlib.suppress(PathEnds):
            run()
        for op in Block((), tuple(self._builder.ops[start:])).walk():
            foreign = op.kind == "record" and op.attribute.variable not in names
            if foreign or op.kind in ("store", "call_extern", "accumulate", "loop", "for"):
                raise Recurrence(names[0])
        raise PathEnds

    def steady(self, variable: str, sources: Sequence[AbstractValue]) -> None:
        """What an incumbent is read from or computed by must not change during the loop."""
        for part in (part for source in sources for part in abstract.within(source.shape)):
            if isinstance(part, abstract.View | abstract.Bytes):
                self._steady[part.array] = variable
            elif isinstance(part, abstract.Packed | abstract.Records):
                self._steady[None] = variable
            elif not (isinstance(part, _STEADY) or strings.kind_of(part)):
                raise Recurrence(variable)

    def unset(self, variable: str, start: AbstractValue) -> None:
        if start.shape == Static(None):
            raise Declined(Reason(f"`{variable}` is still None.", passing=True))

    def find_first(
        self, names: Sequence[str], opens: bool, condition: AbstractValue, *values: AbstractValue
    ) -> None:
        """The first offer that finds it wins, and failing that the last."""
        truth = self._walk.truth(condition)
        closed = self._builder.apply("not", truth) if opens else truth
        self._offer(
            names, values, Standing(self._builder.convert(closed, Type.I64), closed, "find_first")
        )

    def contend(
        self,
        names: Sequence[str],
        comparison: str,
        wins_if: bool,
        candidate: AbstractValue,
        start: AbstractValue,
        incumbent: AbstractValue,
        *values: AbstractValue,
    ) -> None:
        """The candidate has won against `start`, and later ones would meet `incumbent`."""
        key = self._key(names[0], candidate)
        if key != self._key(names[0], incumbent):
            raise Recurrence(names[0])
        if key.type.is_float and not wins_if:
            # Here a NaN wins, and then loses to whatever comes next.
            self._builder.check(self._builder.apply("not", self._builder.apply("isnan", key)))
        greater, strict = (comparison[0] == "g") == wins_if, (comparison[1] == "t") == wins_if
        kinds = self._kinds(names[0], candidate)
        scale: list[object] = [greater, key.type, _NARROW.intersection(map(NUMBERS.get, kinds))]
        scale.append(wins_if or not key.type.is_float)  # only then does a NaN at the start stay
        if not _NARROW.isdisjoint(map(NUMBERS.get, self._kinds(names[0], start))):
            scale.append(weak := frozenset(kind in PYTHON_NUMBERS for kind in kinds))
            if len(weak) > 1:  # Python's numbers would be rounded to meet it, and NumPy's not
                raise Recurrence(names[0])
        rank, early = self._rank(key, greater), TRUE if strict else FALSE
        self._offer(names, values, Standing(rank, early, tuple(scale)))

    def extreme(
        self, variable: str, place: int, function: AbstractValue, arguments: Sequence[AbstractValue]
    ) -> None:
        """Lower `variable = function(*arguments)`, whose argument at `place` is the variable."""
        known = function.shape.value if isinstance(function.shape, Static) else None
        if (
            known in _UFUNCS
            and all(abstract.is_number(x.shape) for x in arguments)
            and len(arguments) == 2
        ):
            self._ufunc(variable, place, known, arguments)
            return
        if known not in (min, max) or not all(abstract.is_number(x.shape) for x in arguments):
            raise Recurrence(variable)
        beats, start = "lt" if known is min else "gt", arguments[place]
        if place:  # the best of those before it stays, unless the variable beats that
            first = self._objects.extreme(beats, arguments[:place])
            self._compare(variable, "gt" if known is min else "lt", False, first, start)
        for candidate in arguments[place + 1 :]:
            self._compare(variable, beats, True, candidate, start)

    def _compare(
        self,
        variable: str,
        comparison: str,
        wins_if: bool,
        candidate: AbstractValue,
        start: AbstractValue,
    ) -> None:
        test = self._objects.truth(self._objects.operator(comparison, candidate, start))
        self._paths.when(
            test if wins_if else self._builder.apply("not", test),
            partial(
                self.contend,
                [variable],
                comparison,
                wins_if,
                candidate,
                start,
                candidate,
                candidate,
            ),
        )

    def _ufunc(
        self, variable: str, place: int, ufunc: object, arguments: Sequence[AbstractValue]
    ) -> None:
        """Which of two zeros wins is up to NumPy's build, so it is asked."""
        assert isinstance(ufunc, np.ufunc)
        result, apply = self._objects.call(ufunc, arguments), self._builder.apply
        if not isinstance(result.shape, Number):
            raise Recurrence(variable)
        kind, greater = result.shape.kind, ufunc in (np.maximum, np.fmax)
        key = self._key(variable, self._objects.cast(arguments[1 - place], kind))
        rank, early = self._rank(key, greater), FALSE
        if key.type.is_float:
            ties = [bool(np.signbit(ufunc(kind(p), kind(-p)))) for p in (-0.0, 0.0)]
            if ties[0] == ties[1]:
                rank = self._rank(key, greater, signed_zeros=True)
            early = TRUE if ties[place] else FALSE
            nan = Type.I64.low if ufunc in (np.fmin, np.fmax) else Type.I64.high
            rank = apply("select", apply("isnan", key), integer(nan), rank)
        self._offer([variable], [result], Standing(rank, early, (ufunc, kind, place)))

    def _offer(
        self, names: Sequence[str], values: Sequence[AbstractValue], standing: Standing
    ) -> None:
        for name, value in zip(names, values, strict=True):
            record(self._walk, name, value, standing)

    @staticmethod
    def _kinds(variable: str, value: AbstractValue) -> list[type]:
        options = abstract.options(value.shape)
        kinds = [x.kind for x in options if isinstance(x, Number)]
        if len(kinds) < len(options) or any(NUMBERS[kind].is_complex for kind in kinds):
            raise Recurrence(variable)
        return kinds

    def _key(self, variable: str, value: AbstractValue) -> Value:
        """The number as a double or a 64-bit integer, if that is how its classes compare."""
        types = {NUMBERS[kind] for kind in self._kinds(variable, value)}
        if len(types) > 1 and types & _NARROW:
            raise Recurrence(variable)
        real = any(type.is_float for type in types)

        def lower(scalars: Scalars, x: Num) -> Num:
            if real:
                return Num(float, scalars.exact_double(x))
            return x if x.type is Type.U64 else Num(int, scalars.cast(x, Type.I64))

        return self._objects.numeric(lower, "an order among", value).leaves[0]

    def _rank(self, key: Value, greater: bool, signed_zeros: bool = False) -> Value:
        apply = Scalars(self._builder).apply
        if key.type.is_float:
            real = key if signed_zeros else apply("add", key, 0.0)
            bits = self._builder.apply("bits", real, type=Type.I64)
            key = apply("xor", bits, apply("and", apply("shr", bits, 63), Type.I64.high))
        elif key.type is Type.U64:
            key = apply("xor", self._builder.convert(key, Type.I64), Type.I64.low)
        return key if greater else apply("not", key)
