"""Integer polynomials over symbols, and their translation to quick Python functions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from liftgpu.ir.budget import spend

_ages = itertools.count()

# A product with more terms than this is given a symbol, and not multiplied out.
_MAX_TERMS = 32


class Symbol:
    """A value that is fixed when a loop is entered, such as an argument or an array's length."""

    varies = False
    degree = 1  # its value may have about so many times the bits of a machine's integer

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.age = next(_ages)


class Derived(Symbol):
    """A function of fixed values that is no polynomial. Make one with `derive`."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Poly, ...], degree: int
    ) -> None:
        super().__init__()
        self.degree = degree
        self.function = function
        self.arguments = arguments

    @property
    def is_quotient(self) -> bool:
        """Whether it is the floor of its first argument over its second."""
        return self.function is _quotient


Monomial = tuple[Symbol, ...]


class Poly:
    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        spend(2 + len(terms))
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._hash: int | None = None

    @staticmethod
    def of(value: Poly | Symbol | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly({(value,): 1} if isinstance(value, Symbol) else {(): value})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Poly, (self.terms,)  # since its hash is of addresses

    def __add__(self, other: Poly | Symbol | int) -> Poly:
        terms = dict(self.terms)
        for monomial, factor in Poly.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __neg__(self) -> Poly:
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Poly | Symbol | int) -> Poly:
        terms = dict(self.terms)
        for monomial, factor in Poly.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) - factor
        return Poly(terms)

    def __mul__(self, other: Poly | Symbol | int) -> Poly:
        other = Poly.of(other)
        if len(self.terms) * len(other.terms) > _MAX_TERMS and self.fixed and other.fixed:
            return derive(_product, self, other, degree=self.degree + other.degree)
        terms: dict[Monomial, int] = {}
        for (a, x), (b, y) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(a + b, key=_age)) if a and b else a or b
            terms[monomial] = terms.get(monomial, 0) + x * y
        return Poly(terms)

    @property
    def offset(self) -> int:
        """The term with no symbols."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no symbols."""
        return None if any(self.terms) else self.offset

    @property
    def variables(self) -> list[Symbol]:
        """The symbols that vary within the loop, oldest first."""
        return sorted({s for monomial in self.terms for s in monomial if s.varies}, key=_age)

    @property
    def fixed(self) -> bool:
        return not any(symbol.varies for monomial in self.terms for symbol in monomial)

    @property
    def symbols(self) -> set[Symbol]:
        """The symbols that it depends on, through derived ones too."""
        found, pending = set[Symbol](), [self]
        while pending:
            new = {symbol for monomial in pending.pop().terms for symbol in monomial} - found
            found |= new
            pending += (x for s in new if isinstance(s, Derived) for x in s.arguments)
        return found

    @property
    def degree(self) -> int:
        return max((sum(symbol.degree for symbol in m) for m in self.terms), default=0)

    def split(self, symbol: Symbol) -> tuple[Poly, Poly]:
        """(slope, rest) such that this is `slope * symbol + rest`. It must be linear in it."""
        slope = {
            tuple(s for s in monomial if s is not symbol): factor
            for monomial, factor in self.terms.items()
            if symbol in monomial
        }
        return Poly(slope), Poly({m: f for m, f in self.terms.items() if symbol not in m})

    def at(self, symbol: Symbol, value: Poly | Symbol | int) -> Poly:
        slope, rest = self.split(symbol)
        return rest + slope * value


ZERO = Poly.of(0)
ONE = Poly.of(1)

_derived: WeakValueDictionary[tuple[Any, ...], Derived] = WeakValueDictionary()


def _age(symbol: Symbol) -> int:
    return symbol.age


def _product(a: int, b: int) -> int:
    return a * b


def _quotient(a: int, b: int) -> int:
    return a // b if b else 0


def derive(function: Callable[..., Any], *arguments: Poly, degree: int | None = None) -> Poly:
    """A symbol for the function's value. Equal calls give the same symbol.

    Without a `degree`, the value is taken to be about as large as the arguments.
    """
    if degree is None:
        degree = max((argument.degree for argument in arguments), default=1)
    symbol = Derived(function, arguments, degree)
    return Poly.of(_derived.setdefault((function, *arguments), symbol))


def floor_divide(a: Poly, b: Poly) -> Poly:
    if (divisor := b.constant) and all(f % divisor == 0 for m, f in a.terms.items() if m):
        return Poly({monomial: factor // divisor for monomial, factor in a.terms.items()})
    return derive(_quotient, a, b)


def long_divide(a: Poly, b: Poly) -> tuple[Poly, Poly]:
    """(q, r) such that `a` is `q * b + r`, where `b`'s leading term divides no term of `r`."""

    def degree(monomial: Monomial) -> tuple[int, list[int]]:
        return len(monomial), sorted(map(_age, monomial), reverse=True)

    lead = max(b.terms, key=degree)
    quotient = remainder = ZERO
    while a.terms:
        monomial = max(a.terms, key=degree)
        factor, rest = a.terms[monomial], Counter(monomial)
        rest.subtract(lead)
        if factor % b.terms[lead] or min(rest.values(), default=0) < 0:
            term = Poly({monomial: factor})
            remainder, a = remainder + term, a - term
        else:
            term = Poly({tuple(sorted(rest.elements(), key=_age)): factor // b.terms[lead]})
            quotient, a = quotient + term, a - term * b
    return quotient, remainder


def maximum(*values: Poly) -> Poly:
    rivals: dict[Poly, Poly] = {}  # of those that differ by a constant, only the greatest
    for value in values:
        base = value - value.offset
        if base not in rivals or value.offset > rivals[base].offset:
            rivals[base] = value
    return derive(max, *rivals.values()) if len(rivals) > 1 else next(iter(rivals.values()))


def minimum(*values: Poly) -> Poly:
    return -maximum(*(-value for value in values))


def compile_function(
    parameters: Sequence[Symbol], results: Iterable[Poly], suffix: str = ""
) -> Callable[..., tuple[Any, ...]]:
    """A function from the parameters' values to those of `results`, each followed by `suffix`."""
    names = {symbol: f"p{number}" for number, symbol in enumerate(parameters)}
    namespace: dict[str, Any] = {}
    lines = [f"def evaluate({', '.join(names.values())}):"]

    def name(symbol: Symbol) -> str:
        if symbol not in names:
            assert isinstance(symbol, Derived), "a varying symbol has no value on entry"
            arguments = ", ".join(map(expression, symbol.arguments))
            local = names[symbol] = f"d{len(names)}"
            namespace[f"f{local}"] = symbol.function
            lines.append(f" {local} = f{local}({arguments})")
        return names[symbol]

    def expression(poly: Poly) -> str:
        terms = (
            "*".join([*([hex(factor)] if factor != 1 or not m else []), *map(name, m)])
            for m, factor in poly.terms.items()
        )
        return "+".join(terms) or "0"

    values = "".join(f"{expression(result)}{suffix}," for result in results)
    exec("\n".join([*lines, f" return ({values})"]), namespace)
    function: Callable[..., tuple[Any, ...]] = namespace["evaluate"]
    return function
