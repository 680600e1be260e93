"""Terms of sums and last values, as operands of a kernel's `accumulate` and `record`."""

from __future__ import annotations

from liftgpu.errors import Unsupported
from liftgpu.ir.builder import Builder
from liftgpu.ir.kernel import Last, Sum
from liftgpu.ir.model import Const, Value, integer
from liftgpu.ir.operators import OPERATORS
from liftgpu.ir.types import KINDS, NUMBERS, Type
from liftgpu.passes import shapes
from liftgpu.passes.arithmetic import operate
from liftgpu.passes.objects import as_number
from liftgpu.passes.paths import Paths
from liftgpu.passes.scalars import Num, Scalars, result_kind
from liftgpu.passes.shapes import NOTHING, Number, Object, Static, describe


def accumulate(paths: Paths, variable: str, operator: str, total: Object, term: Object) -> None:
    """Add or subtract the term, in the class that adding it to the first value would give."""
    builder, scalars = paths.builder, Scalars(paths.builder)
    large = isinstance(total.shape, Static) and type(total.shape.value) is int
    if large and not {Number(int), Number(bool)}.issuperset(shapes.options(term.shape)):
        raise Unsupported("arithmetic on an int beyond 64 bits")
    # Only the host adds the first value, so its size does not matter among Python's ints.
    start = Num(int, integer(0)) if large else as_number(total, "arithmetic on")

    def add(case: Object) -> list[Object]:
        number = as_number(case, "a sum of")
        kind = result_kind(OPERATORS[operator], start.kind, number.kind)
        if start.kind is int and NUMBERS[kind].is_integer and kind is not int:
            scalars.operand(start, kind)
            scalars.within(start.value, -(1 << 62), 1 << 62)
        value = scalars.operand(number, kind)
        if operator == "sub":
            value = operate(scalars, "neg", Num(kind, value)).value
        for k, part in enumerate(scalars.parts(value)[: 1 + value.type.is_complex]):
            wide = builder.convert(part, Type.F64 if part.type.is_float else Type.I64)
            builder.emit("accumulate", [wide], attribute=Sum(variable, kind, bool(k)))
        return []

    paths.switch(shapes.cases(term), add)


def record(builder: Builder, variable: str, value: Object) -> None:
    cases = []
    for flag, case in shapes.cases(value):
        option, bits = -1, integer(0)
        imaginary: Value = Const(0.0, Type.F64)
        if isinstance(case.shape, Number):
            option = KINDS.index(case.shape.kind)
            bits, imaginary = Scalars(builder).parts(case.leaves[0])
            if bits.type.is_float:
                bits = builder.apply("bits", builder.convert(bits, Type.F64), type=Type.I64)
        elif case.shape != NOTHING:
            raise Unsupported(f"{describe(case.shape)}, kept in `{variable}` for later")
        words = (
            integer(option),
            builder.convert(bits, Type.I64),
            builder.convert(imaginary, Type.F64),
        )
        cases.append((flag, shapes.pack(list(map(shapes.number, (int, int, float), words)))))
    builder.emit("record", shapes.choose(builder, cases).leaves, attribute=Last(variable))
