"""Admit only those sums whose value and class do not depend on the order of their terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from liftgpu.errors import Declined
from liftgpu.ir.builder import Builder
from liftgpu.ir.kernel import Kernel, Sum
from liftgpu.ir.model import Op
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.passes.scalars import Scalars

_SMALL = 1 << 16


def check_sums(kernel: Kernel, exact: bool) -> Kernel:
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    for output in kernel.outputs:
        if isinstance(output, Sum):
            kinds[output.variable].add(output.kind)
    limits = {Sum(name, int): _limit(name, found, exact) for name, found in kinds.items()}

    def rule(op: Op) -> Iterable[Op]:
        builder = Builder(op.position)
        if op.kind == "accumulate" and (limit := limits.get(op.attribute)) is not None:
            Scalars(builder).within(op.operands[0], -limit, limit)
        return (*builder.ops, op)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _limit(name: str, kinds: set[type], exact: bool) -> int | None:
    """How large the sum's Python ints may be, if they share it with NumPy's.

    CPython adds them exactly until the first NumPy term, and raises if the total then does not
    fit. Small terms cannot make that happen.
    """
    types = {NUMBERS[kind].part for kind in kinds}
    if exact and any(type.is_float for type in types):
        raise Declined(
            f'With `floats="exact"`, the float sum `{name}` must be added in order.',
            'To add it in any order, use `floats="close"`.',
        )
    wrapping = [
        NUMBERS[kind] for kind in kinds if kind is not int and not NUMBERS[kind].part.is_float
    ]
    if types & {Type.BOOL, Type.F16} or (wrapping and len(kinds - {int}) > 1):
        names = " and ".join(sorted(f"`{kind.__name__}`" for kind in kinds))
        raise Declined(
            f"The sum `{name}` is of type {names}, so the order of its terms matters.",
            "Convert each term with `int` or `float`.",
        )
    if not wrapping:
        return None
    return _SMALL if wrapping == [Type.I64] else 0
