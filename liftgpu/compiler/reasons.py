"""Findings of the analyses, in the user's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from liftgpu.analysis.dependence.dependence import Dependence
from liftgpu.analysis.ranges.ranges import Access
from liftgpu.errors import Reason
from liftgpu.ir.core import Const, Op, Value
from liftgpu.ir.kernel import Kernel, Reduction

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "mod": "%",
    "and": "&",
    "shr": ">>",
}
_DEPTH = 4


def dependence(kernel: Kernel, found: Dependence, variable: str, refuted: bool = False) -> Reason:
    """Explain a dependence. If `refuted`, it was undecided until a run showed a conflict."""
    definitions = kernel.body.definitions()
    for array in kernel.arrays:
        definitions |= {x: Op("length", attribute=(array, k)) for k, x in enumerate(array.shape)}

    def does(access: Access) -> str:
        return "writes" if access.writes else "reads"

    def place(access: Access) -> str:
        return f"{_element(access.op, definitions, _DEPTH)} ({access.op.position})"

    first, second = found.first, found.second
    if first.writes and second.writes:
        remedy = "give each iteration elements of its own"
    else:
        remedy = "write the results to a second array"
    if refuted and found.distance is None:
        return Reason(
            f"One iteration {does(first)} {place(first)} and another {does(second)} "
            f"{place(second)}, and with these values they meet in the same element.",
            f"To run it in parallel, {remedy}.",
        )
    if found.distance is None:
        return Reason(
            f"One iteration {does(first)} {place(first)} and another {does(second)} "
            f"{place(second)}, which may be the same element.",
            "If they never are, pass `assume_independent=True`.",
        )
    # The reason serves later calls too, in which a distance that depends on the arguments differs.
    gaps = (a - b for a, b in zip(first.indices, second.indices, strict=True))
    fixed = all(symbol.varies for gap in gaps for monomial in gap.terms for symbol in monomial)
    later = f"iteration {variable} + {found.distance}" if fixed else "a later iteration"
    return Reason(
        f"Iteration {variable} {does(first)} {place(first)} and {later} {does(second)} it as "
        f"{place(second)}.",
        f"To run it in parallel, {remedy}.",
    )


def overflow(product: Reduction) -> Reason:
    limit = "64 bits" if product.kind is int else "the range of floats"
    return Reason(f"The product `{product.variable}` goes beyond {limit}, where its order matters.")


UNSETTLED = Reason(
    "A running value starts with another type than the loop gives it.",
    "Start it with the type that it ends with, such as `np.float64(0)`.",
    passing=True,
)


ENDS_EARLY = Reason("It can end before its last iteration.")


def passed_between_items(variables: Sequence[str]) -> Reason:
    name = next((f"`{x}`" for x in variables if x), "a list or a value")
    return Reason(
        f"Its items hand {name} on, to the next item or to what follows the loop.",
        "To run it in parallel, keep that in an array which the group's body makes, with an "
        "element for each item or one that all add to.",
    )


def combined_by_items(array: str) -> Reason:
    return Reason(
        f"Several items update one element of `{array}`, which other groups may use too.",
        "To run it in parallel, update an array that the group's body makes.",
    )


def untiled(tile: Sequence[int]) -> Reason:
    return Reason(
        f"{tuple(tile)} needs a perfect nest of {len(tile)} parallel "
        f"loop{'s' * (len(tile) > 1)}, with no running total, product of floats or `items`."
    )


def overlap(written: str, other: str) -> Reason:
    if written == other:
        return Reason(
            f"It writes `{written}`, whose strides may put two elements in one place.",
            "To run it in parallel, pass a copy.",
        )
    return Reason(
        f"It writes `{written}`, which shares memory with `{other}`.",
        f"To run it in parallel, pass a copy of `{other}`.",
    )


def _element(access: Op, definitions: Mapping[Value, Op], depth: int) -> str:
    indices = access.operands[: len(access.attribute.shape)]
    subscripts = ", ".join(_expression(index, definitions, depth - 1) for index in indices)
    return f"{access.attribute.name}[{subscripts or '()'}]"


def _expression(value: Value, definitions: Mapping[Value, Op], depth: int) -> str:
    if isinstance(value, Const):
        return str(value.value)
    op = definitions.get(value)
    if op and op.kind == "length":
        array, axis = op.attribute
        return f"{array.name}.shape[{axis}]" if len(array.shape) > 1 else f"len({array.name})"
    if value.name or not op or depth < 0:
        return value.name or "..."
    if op.kind in ("wrap", "convert"):
        return _expression(op.operands[0], definitions, depth)
    if op.kind == "load":
        return _element(op, definitions, depth)
    if op.kind not in (*_SYMBOLS, "neg"):
        return "..."
    parts = [_expression(operand, definitions, depth - 1) for operand in op.operands]
    loose = range(op.kind == "sub", len(parts)) if op.kind != "add" else ()
    parts = [f"({part})" if k in loose and " " in part else part for k, part in enumerate(parts)]
    return f"-{parts[0]}" if op.kind == "neg" else f" {_SYMBOLS[op.kind]} ".join(parts)
