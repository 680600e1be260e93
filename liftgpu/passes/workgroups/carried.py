"""What the variables are that a loop over items carries, if its items can still run at once.

A *running* value is combined with a term by each item. A *last* value is only ever replaced, as the
place of a maximum is. If nothing depends on a running value until the loop ends, it is *reduced*.
Otherwise it is *scanned*, under the rules of `passes.parallelise.scans`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from liftgpu.analysis.dependence.updates import ROOMY
from liftgpu.analysis.ranges.bounds import Bounds
from liftgpu.analysis.ranges.ranges import Ranges
from liftgpu.analysis.recurrences.carried import Merges
from liftgpu.analysis.recurrences.running import follow
from liftgpu.analysis.workgroups.threads import Nest, outside
from liftgpu.errors import Declined, Recurrence
from liftgpu.ir.builder import Builder
from liftgpu.ir.core import LOOPS, Block, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.operators import PRIMITIVES
from liftgpu.ir.rewrite import rewrite, substitute
from liftgpu.ir.types import Type
from liftgpu.passes.parallelise.scans import cut_down, scan_carried
from liftgpu.passes.workgroups.distribute import with_bodies

_SMALL_STEP = 1 << 16


@dataclass(frozen=True)
class Carried:
    """The variables are named by their positions among the loop's carried values."""

    operators: dict[int, str]  # of the running values
    last: list[int]
    is_scanned: bool
    is_ordered: bool  # the order of the items shows, and not only in the last bits of a sum


def classify(loop: Op, nest: Nest, ranges: Ranges, exact: bool) -> Carried:
    """`loop` is the nest's outermost. Raises `Recurrence` or `Declined` if it must run in order."""
    merges, params = Merges(loop.body), loop.carried
    last = [k for k in range(len(params)) if _is_only_replaced(loop, k, merges)]
    running = [k for k in range(len(params)) if k not in last]
    alone = without_carried(loop, {k: loop.inits[k] for k in last})
    *ops, end = cut_down(alone, {}).ops
    found = follow(Block((), tuple(ops)), alone.carried, end.operands)
    if names := [params[k].name for k, how in zip(running, found, strict=True) if not how]:
        raise Recurrence(*names)
    ways = dict(zip(running, filter(None, found), strict=True))
    floats = {ways[k].operator: params[k].name for k in running if params[k].type.is_float}
    if exact and "add" in floats:
        raise Declined(
            f'With `floats="exact"`, the float sum `{floats["add"]}` must be taken in order.',
            'To take it in any order, use `floats="close"`.',
        )
    is_scanned = any(how.loose for how in ways.values()) or _is_read(loop, running, merges, ranges)
    is_ordered = is_scanned or bool(last) or bool(floats.keys() - {"add"})
    is_full = all(axis.trips and not axis.strided for axis in nest)
    if len(nest) > 1 and (is_scanned or (is_ordered and not is_full)):
        raise Recurrence(*(param.name for param in params))
    if is_scanned:
        scanned(alone)
    return Carried({k: how.operator for k, how in ways.items()}, last, is_scanned, is_ordered)


def scanned(loop: Op) -> Sequence[Op]:
    """Return what has to come before it, and then the loop with a head and scans."""
    return scan_carried(Kernel("", (), Block((), (loop,))), exact=False).body.ops


def without_carried(loop: Op, starts: dict[int, Value]) -> Op:
    """Each iteration then starts from these values, at these positions."""

    def others(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(x for k, x in enumerate(values) if k not in starts)

    def rule(op: Op) -> Iterable[Op]:
        again = op.kind == "jump" and op.attribute is loop.attribute
        return (replace(op, operands=others(op.operands)) if again else op,)

    body = substitute(rewrite(loop.body, rule), {loop.carried[k]: x for k, x in starts.items()})
    return replace(
        loop,
        operands=(*loop.operands[:3], *others(loop.inits)),
        results=others(loop.results),
        bodies=(Block((body.params[0], *others(loop.carried)), body.ops),),
    )


def only_passes_on(outer: Op, inner: Op) -> bool:
    """Whether the inner loop's variables are the outer's, and nothing else there uses them."""
    held = Merges(outer.body).holders(outer.carried)
    users = (op for op in outside(outer.body, [inner.attribute]) if held.intersection(op.operands))
    return (
        held.issuperset(inner.inits)
        and held.isdisjoint(inner.operands[:3])
        and all(op is inner or op.kind == "jump" for op in users)
    )


def unchecked(kernel: Kernel, loop: Op, ranges: Ranges) -> Kernel:
    """Return the kernel as it may run if the loop is scanned: with no way for an item to fault.

    A head has none of the body's checks, and an item may start although an earlier one is about to
    fault. Only counts are still known not to overflow, as no run is long enough for that.
    """
    plain, holds = Bounds(ranges.preconditions), ranges.preconditions.holds

    def is_within(value: Value, most: int) -> bool:
        span = plain.span(ranges.form(value))
        return holds(span.low + most) and holds(-span.high + most)

    pairs = zip(loop.carried, loop.inits, strict=True)
    roomy = [x for x, init in pairs if x.type is Type.I64 and is_within(init, ROOMY)]
    counts = Merges(loop.body).holders(roomy, ("add", "sub"))

    def rule(op: Op) -> Iterable[Op]:
        if op.kind == "if" and any(faults := [arm.ops[-1].kind == "fault" for arm in op.bodies]):
            return op.bodies[faults[0]].ops
        is_step = op.kind in ("add", "sub") and op.operands[0] in counts
        if is_step and is_within(op.operands[1], _SMALL_STEP):
            builder = Builder(op.position)
            builder.check(builder.apply(f"can_{op.kind}", *op.operands))
            return (*builder.ops, op)
        return () if op.kind == "check" else (op,)

    return with_bodies(kernel, {loop.attribute: rewrite(loop.body, rule)})


def has_safe_ranges(loop: Op, carried: Carried, ranges: Ranges, without_checks: Ranges) -> bool:
    """Whether what is known of its running integers also holds of the `unchecked` kernel."""
    plain, holds = Bounds(ranges.preconditions), ranges.preconditions.holds
    integers = (loop.carried[k] for k in carried.operators if loop.carried[k].type.is_integer)
    spans = ([plain.span(each.form(x)) for each in (ranges, without_checks)] for x in integers)
    return all(holds(b.low - a.low) and holds(a.high - b.high) for a, b in spans)


def _is_only_replaced(loop: Op, position: int, merges: Merges) -> bool:
    held = merges.holders([loop.carried[position]], ("select",))

    def passes_on(op: Op) -> bool:
        if op.kind == "jump" and op.attribute is loop.attribute:
            return all(x not in held for k, x in enumerate(op.operands) if k != position)
        if op.kind in LOOPS:
            return held.isdisjoint(op.operands[: LOOPS[op.kind][0]])
        return op.kind == "jump" or (op.kind == "select" and op.operands[0] not in held)

    return all(passes_on(op) for value in held for op in merges.users[value])


def _is_read(loop: Op, running: Collection[int], merges: Merges, ranges: Ranges) -> bool:
    """Whether anything but the running values themselves depends on them."""
    held = merges.holders((loop.carried[k] for k in running), PRIMITIVES)

    def is_in_vain(op: Op) -> bool:
        if op.kind == "jump" and op.attribute is loop.attribute:
            return all(k in running for k, x in enumerate(op.operands) if x in held)
        if op.kind == "if":
            return chooses_among_them(*(arm.ops[0] for arm in op.bodies))
        if op.kind in LOOPS:
            return held.isdisjoint(op.operands[: LOOPS[op.kind][0]])
        return op.kind == "jump" or op.kind in PRIMITIVES or op in ranges.needless

    def chooses_among_them(then: Op, otherwise: Op) -> bool:
        if not (then.kind == otherwise.kind == "jump" and then.attribute is otherwise.attribute):
            return False
        pairs = zip(then.operands, otherwise.operands, strict=True)
        return all(a == b or a in held or b in held for a, b in pairs)

    return not all(is_in_vain(op) for value in held for op in merges.users[value])
