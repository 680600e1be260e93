"""Rule out overflow, and so NumPy's errors, in sums that are taken in any order.

No iteration sees the partial sum that CPython has there, so none can check it. Instead the start is
kept within one half of the type's range, and all the terms together within the other. A loop whose
values keep failing those checks is run in order, where each addition is checked by itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from liftgpu.analysis.cost.costs import most_runs
from liftgpu.analysis.dependence.updates import Step
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.errors import Declined, Reason
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Op, Value
from liftgpu.ir.kernel import Array, Kernel
from liftgpu.ir.rewrite import splice
from liftgpu.ir.types import NUMBERS, Type
from liftgpu.specialise.core.headroom import check_between, check_half, check_size, may_signal
from liftgpu.specialise.core.numpy_errors import largest
from liftgpu.specialise.core.scalars import Scalars

ORDER_MATTERS = Reason(
    "Whether one of its sums or products overflows may depend on the order of the terms.",
    silent=True,
)
_MOST_TERMS = 1 << 64
_FEW = 1 << 28  # terms, which leaves those of a float32 sum more room


def bound_reductions(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Check the terms of each sum in a variable that may hold one of NumPy's numbers."""
    terms: defaultdict[str, list[Op]] = defaultdict(list)
    types: defaultdict[str, set[Type]] = defaultdict(set)
    for op in kernel.find("accumulate"):
        reduction = op.attribute
        terms[reduction.variable].append(op)
        if may_signal(reduction.kind, reduction.operator, kernel.trapped):
            if reduction.operator == "add":
                types[reduction.variable].add(NUMBERS[reduction.kind].part)
            elif not reduction.is_float:
                raise Declined(ORDER_MATTERS)
    if not types:
        return kernel
    ranges, checked = analyse(kernel, preconditions), {}
    for variable, found in types.items():
        type = min(found, key=lambda x: x.bits)
        limit = _term_limit(type, kernel, ranges, terms[variable])
        for op in terms[variable]:
            builder = Builder(op.position)
            if op.operands[0].type.is_float == type.is_float:  # no int is too large for a float
                _check_term(Scalars(builder), op.operands[0], type, limit)
            checked[op] = [*builder.ops, op]
    return replace(kernel, body=splice(kernel.body, checked))


def bound_updates(
    kernel: Kernel, ranges: Ranges, updated: Mapping[Array, Mapping[Op, Step]]
) -> Kernel:
    """Bound the terms of the stores that are to become updates, and replace their traps.

    For a trap, the element is read while other iterations update it. Whichever partial sum it then
    holds, all the others are less than half of the range away from that.
    """
    replacements: dict[Op, list[Op]] = {}
    for array, steps in updated.items():
        if not any(step.traps for step in steps.values()):
            replacements |= _bound_float_terms(array.type, kernel, ranges, steps)
            continue
        limit = _term_limit(array.type, kernel, ranges, steps)
        for store, step in steps.items():
            if step.operator != "add" or (step.negated and _is_unsigned(array.type)):
                raise Declined(ORDER_MATTERS)
            assert step.element
            s = Scalars(Builder(store.position))
            check_half(s, step.element)
            _check_term(s, step.term, array.type, limit)
            replacements |= {trap: [] for trap in step.traps} | {store: [*s.builder.ops, store]}
    return replace(kernel, body=splice(kernel.body, replacements)) if replacements else kernel


def _bound_float_terms(
    type: Type, kernel: Kernel, ranges: Ranges, steps: Mapping[Op, Step]
) -> dict[Op, list[Op]]:
    """Keep a sum into an element from overflowing in any order, unless a term is not finite."""
    sums = {store: step for store, step in steps.items() if step.operator == "add"}
    if not (type.is_float and sums):
        return {}
    is_few = type is Type.F32 and ranges.preconditions.holds(
        -most_runs(kernel.body, ranges, sums) + _FEW
    )
    limit, checked = largest(type) / 4 / (_FEW if is_few else _MOST_TERMS), {}
    for store, step in sums.items():
        s = Scalars(Builder(store.position))
        check_size(s, step.term, limit)
        checked[store] = [*s.builder.ops, store]
    return checked


def _term_limit(type: Type, kernel: Kernel, ranges: Ranges, ops: Collection[Op]) -> float:
    """Return how large the terms of these operations may be. Few limits are used, to share code."""
    if type.is_float:  # rounding can double the effect of a term
        return largest(type) / 4 / _MOST_TERMS
    count = most_runs(kernel.body, ranges, ops)
    for bits in range(0, type.bits - 2, 4):
        if ranges.preconditions.holds(-count + (1 << bits)):
            return type.high // 2 >> bits
    raise Declined(ORDER_MATTERS)


def _check_term(s: Scalars, term: Value, total: Type, limit: float) -> None:
    if term.type.is_float:
        s.forbid(s.apply("lt", limit, s.apply("fabs", term)))
    else:
        check_between(s, term, 0 if _is_unsigned(total) else -int(limit), int(limit))


def _is_unsigned(type: Type) -> bool:
    return type.is_integer and not type.is_signed
