"""Let an iteration run on past a failed check on floats, so that its code needs no branch there.

A run that faults is undone, so what it stores meanwhile does no harm. Range analysis learns only
from tests of integers, so no access and no counted loop relies on any other.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.ir.core import Op, Value
from liftgpu.ir.kernel import Kernel, truncates
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite
from liftgpu.passes.optimise.indexing import with_safe_subscripts


def defer_checks(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Not where a wrong float could keep a loop from ending, or be converted to an integer."""
    if kernel.find("loop"):
        return kernel
    deferred = kernel if any(map(truncates, kernel.find("convert"))) else _deferred(kernel)
    if not deferred.find("check"):
        return deferred
    # Safe subscripts cost more than branches do, unless no branch is left.
    safe, conversions = with_safe_subscripts(kernel, preconditions)
    if not all(op.result in conversions for op in safe.find("convert") if truncates(op)):
        return deferred
    return deferred if (safe := _deferred(safe)).find("check", "fault") else safe


def _deferred(kernel: Kernel) -> Kernel:
    definitions = kernel.body.definitions()

    def tests_integers(condition: Value) -> bool:
        test = definitions.get(condition)
        if test and test.kind in ("not", "and", "or"):
            return any(map(tests_integers, test.operands))
        return bool(test and test.kind in PRIMITIVES and test.operands[0].type.is_integer)

    def rule(op: Op) -> Iterable[Op]:
        deferred = op.kind == "check" and not tests_integers(op.operands[0])
        return (replace(op, kind="deferred_check") if deferred else op,)

    return replace(kernel, body=rewrite(kernel.body, rule))
