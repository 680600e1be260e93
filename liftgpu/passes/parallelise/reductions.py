"""Admit only those reductions whose value and class do not depend on the order of their terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from liftgpu.errors import Declined
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Op
from liftgpu.ir.kernel import Kernel, Reduction
from liftgpu.ir.rewrite import rewrite
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core.scalars import Scalars

_SMALL = 1 << 16
_NOUNS = {"add": "sum", "mul": "product"}


def check_reductions(kernel: Kernel, exact: bool) -> Kernel:
    kinds: defaultdict[tuple[str, str], set[type]] = defaultdict(set)
    for output in kernel.outputs:
        if isinstance(output, Reduction):
            kinds[output.variable, output.operator].add(output.kind)
    limits = {Reduction(*key, int): _limit(*key, found, exact) for key, found in kinds.items()}

    def rule(op: Op) -> Iterable[Op]:
        builder = Builder(op.position)
        if op.kind == "accumulate" and (limit := limits.get(op.attribute)) is not None:
            Scalars(builder).within(op.operands[0], -limit, limit)
        return (*builder.ops, op)

    return replace(kernel, body=rewrite(kernel.body, rule))


def _limit(name: str, operator: str, kinds: set[type], exact: bool) -> int | None:
    """How large a sum's Python ints may be, if they share it with NumPy's.

    CPython adds them exactly until the first NumPy term, and raises if the total then does not
    fit. Small terms cannot make that happen.
    """
    noun, types = _NOUNS.get(operator, "reduction"), {NUMBERS[kind].part for kind in kinds}
    floats = {type for type in types if type.is_float}
    if exact and floats:
        raise Declined(
            f'With `floats="exact"`, the float {noun} `{name}` must be taken in order.',
            'To take it in any order, use `floats="close"`.',
        )
    wrapping = [
        NUMBERS[kind] for kind in kinds if kind is not int and not NUMBERS[kind].part.is_float
    ]
    if operator == "add":
        ordered = Type.BOOL in types or bool(wrapping and len(kinds - {int}) > 1)
        ordered |= kinds >= {complex, np.float64}  # the class of their sum is the left one's
    elif operator == "mul":
        ordered = Type.BOOL in types or len(kinds) > 1
    else:
        ordered = len(types - {Type.BOOL}) > 1 or (len(types) > 1 and Type.I64 not in types)
    if ordered or Type.F16 in types:
        names = " and ".join(sorted(f"`{kind.__name__}`" for kind in kinds))
        raise Declined(
            f"The {noun} `{name}` is of type {names}, so the order of its terms matters.",
            "If Python's own arithmetic will do, convert each term with `int` or `float`.",
        )
    if operator != "add" or not wrapping:
        return None
    return _SMALL if wrapping == [Type.I64] else 0
