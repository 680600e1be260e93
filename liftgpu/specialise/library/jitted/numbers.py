"""Numba's operators on numbers.

They are Python's on Python's own classes, unless Python would raise or outgrow 64 bits, which are
faults. So operands get those classes first, and what Numba types otherwise is declined.
"""

from __future__ import annotations

from liftgpu.errors import Unsupported
from liftgpu.ir.types import Type
from liftgpu.specialise.core.arithmetic import operate
from liftgpu.specialise.core.scalars import Num, Scalars

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_BY_SIGN = {"div", "floordiv", "mod", "pow"}  # of which Numba has unsigned versions
_BITWISE = {"and", "or", "xor"}
_OF_COMPLEX = {"add", "sub", "mul", "neg", "pos", "eq", "ne"}
_OF_SINGLES = {"add", "sub", "mul", "div", "neg", "pos", *_COMPARISONS}
_PYTHONS = {Type.BOOL: bool, Type.F64: float, Type.C128: complex}


def refusal(what: str, *operands: Num) -> Unsupported:
    kinds = " and ".join(dict.fromkeys(f"`{x.type.dtype.name}`" for x in operands))
    return Unsupported(f"{what} of {kinds} under Numba")


def plain(s: Scalars, x: Num) -> Num:
    """Return the same number, in one of Python's classes."""
    if x.type.is_integer:
        return Num(int, s.narrow(x, Type.I64))
    type = Type.F64 if x.type.is_float else Type.C128 if x.type.is_complex else Type.BOOL
    return Num(_PYTHONS[type], s.cast(x, type))


def is_unsigned(x: Num) -> bool:
    return x.type.is_integer and not x.type.is_signed


def is_wide(x: Num) -> bool:
    """Whether Numba treats it as it does a number of Python's."""
    return x.type in (Type.I64, Type.F64, Type.C128)


def operator(name: str, promotes_ints: bool, s: Scalars, *operands: Num) -> Num:
    if not _is_as_in_python(name, operands):
        raise refusal(f"the operator `{name}`", *operands)
    if all(x.type is Type.F32 for x in operands):
        if name == "div":
            s.require(s.truth(operands[1]))
        return operate(s, name, *operands)
    numbers = [plain(s, x) for x in operands]
    if any(x.kind is complex for x in numbers):
        numbers = [Num(complex, s.cast(x, Type.C128)) for x in numbers]
    if name in _BY_SIGN and any(map(is_unsigned, operands)):
        for x in (x for x in numbers if x.kind is int):
            s.within(x.value, 0, Type.I64.high)
    if name == "pow" and any(x.kind is float for x in numbers):
        s.inexact("a power under Numba")
    elif name == "pow":  # of which Numba makes an int even if the exponent is negative
        s.require(s.apply("le", 0, s.cast(numbers[1], Type.I64)))
    if name in ("shl", "shr"):
        s.within(numbers[1].value, 0, 63)
    result = operate(s, name, *numbers)
    if promotes_ints and result.kind is int and name in ("neg", "mul", "floordiv", "mod"):
        _forbid_negative_zero(s, name, result, numbers)
    return result


def _is_as_in_python(name: str, operands: tuple[Num, ...]) -> bool:
    types = {x.type for x in operands}
    if not types.isdisjoint({Type.U64, Type.F16, Type.C64}):
        return False
    if Type.C128 in types:
        return name in _OF_COMPLEX and all(map(is_wide, operands))
    if types == {Type.F32} or (name == "pow" and operands[0].type is Type.F32):
        return name in _OF_SINGLES
    if name in _COMPARISONS and Type.F32 not in types:
        return True
    if types == {Type.BOOL}:
        return name in ("add", "sub", "mul", *_BITWISE)
    if name in ("shl", "shr"):
        return operands[0].type.is_signed and operands[1].type.is_integer
    if len(operands) == 2 and all(type.is_signed for type in types):  # Numba widens these
        return True
    return any(map(is_wide, operands))


def _forbid_negative_zero(s: Scalars, name: str, result: Num, operands: list[Num]) -> None:
    """Numba may hold these ints as floats, which then tell 0.0 from -0.0."""
    is_sound = s.truth(result)
    if name != "neg":
        first, second = (s.apply("le", 0, s.cast(x, Type.I64)) for x in operands)
        is_sound = s.apply(
            "or", is_sound, second if name == "mod" else s.apply("and", first, second)
        )
    s.require(is_sound)


def exactly_held(s: Scalars, x: Num) -> Num:
    """Check that an int is the same if Numba holds it as a float."""
    if x.type is Type.I64:
        s.exact_double(x)
    return x
