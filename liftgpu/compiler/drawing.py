"""Whether a loop that draws random numbers is split, so that they are drawn ahead of their use."""

from __future__ import annotations

from liftgpu.analysis.cost.costs import native_work
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.compiler.distribution import HEAVY, Part, can_be_sliced, is_large
from liftgpu.compiler.tracing import after
from liftgpu.errors import Declined
from liftgpu.ir.budget import MAX_STEPS, Budget, Exhausted
from liftgpu.ir.core import Op
from liftgpu.ir.kernel import EXTERN_CALLS, Kernel
from liftgpu.ir.rewrite import Rule, rewrite
from liftgpu.passes.checks import remove_checks
from liftgpu.passes.cleanup import clean
from liftgpu.passes.parallelise.draws import separate_draws

_STEPS = MAX_STEPS // 2
_REMEDY = (
    "If other random numbers will do, those of `liftgpu.random`, by seed and index, can be drawn "
    "in parallel."
)


def has_only_draws(kernel: Kernel) -> bool:
    """Whether it has native calls with effects, and all draw from generators that it is given."""
    calls = kernel.find("call_extern")
    are_given = not any(op.attribute.local for op in kernel.find("address_of"))
    return bool(calls) and are_given and all(op.attribute.is_draw for op in calls)


def draw_ahead(kernel: Kernel, ranges: Ranges, is_marked: bool) -> tuple[Part, Part]:
    """Return the stage that draws and the one that uses the numbers, or raise `Declined`.

    Whether the second is parallel is for the caller to find.
    """
    where = kernel.find("call_extern")[0].position
    if not (is_marked or is_large(kernel, ranges)):
        raise Declined(f"It draws random numbers ({where}), too few to be worth drawing ahead.")
    try:
        with Budget(_STEPS):
            parts = _parts(kernel, ranges)
    except Exhausted:
        parts = None
    if not parts:
        raise Declined(
            f"Its random numbers ({where}) have to be drawn in order. They cannot be drawn ahead, "
            "since its other work decides what is drawn or one iteration may draw too many.",
            _REMEDY,
        )
    return parts


def _parts(kernel: Kernel, ranges: Ranges) -> tuple[Part, Part] | None:
    stages = separate_draws(kernel, ranges) if can_be_sliced(kernel) else None
    if not stages:
        return None
    preconditions = ranges.preconditions
    drawing, using = (Part(after("draw_ahead", x), analyse(x, preconditions), None) for x in stages)
    # Where most of the loop decides what is drawn, little would be left to run in parallel.
    deciding, parallel = _work(drawing, _unless_library), _work(using, lambda op: [op])
    return (drawing, using) if deciding <= 2 * parallel + HEAVY else None


def _unless_library(op: Op) -> list[Op]:
    """Leave out a generator's own code, but not the user's arithmetic on whole arrays."""
    is_library = op.position.in_bulk and not (op.position.routine or op.bodies)
    return [] if is_library or op.kind in EXTERN_CALLS else [op]


def _work(part: Part, counted: Rule) -> int:
    body = rewrite(clean(remove_checks(part.kernel, part.ranges)).loop.body, counted)
    return int(part.ranges.preconditions.value(native_work(body, part.ranges)))
