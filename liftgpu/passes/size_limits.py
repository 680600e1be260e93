"""Leave a loop to CPython where a library's own routine would be quicker than the kernel's."""

from __future__ import annotations

from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import analyse
from liftgpu.errors import Declined
from liftgpu.ir.kernel import Kernel, SizeLimit


def check_size_limits(kernel: Kernel, preconditions: Preconditions) -> Kernel:
    """Decline a loop that is sure to exceed a limit. Where the data decide, that is a fault."""
    checks = [op for op in kernel.find("check") if isinstance(op.attribute, SizeLimit)]
    if not checks:
        return kernel
    ranges = analyse(kernel, preconditions)
    for check in checks:
        if ranges.logic.truth(check.operands[0], ranges.places[check]) is False:
            limit = check.attribute
            raise Declined(
                f"It calls `{limit.function}` ({check.position}) on a matrix of order over "
                f"{limit.most}, for which NumPy's own routine is the quicker."
            )
    return kernel
