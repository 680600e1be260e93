"""The steps that make a large parallel job faster. None changes the order of an element's sums.

    perfect_nest        array statements share one nest, and their temporaries become values
    defer_checks        checks on floats, and on subscripts from data, no longer end an iteration
    simplify            settled tests go, short loops unroll, and common terms are shared
    shift_triangles     a loop over `a[i:]` counts from `i`
    interchange, fuse   inner loops are reordered, and all that are independent collapse
    convert_branches    short branches become selects
    hoist, promote      invariants leave a loop, and elements that accumulate become variables
    version_loops       a loop whose range is read from data gets a copy with no index checks

Integers then take 32 bits where their ranges allow, and items are tiled to run in lockstep. Some
steps are tried and dropped, so this is a search and not a fixed list.

A small job that no time loop repeats is left as it is, since it would not repay these steps.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Concatenate, ParamSpec

from liftgpu.analysis.dependence.legality import Policy, check_parallel
from liftgpu.analysis.ranges.preconditions import Preconditions
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.analysis.ranges.widths import narrow_values, small_counters
from liftgpu.codegen.schedule import Stage, collapse, has_long_rows, nest_trips, thread_order
from liftgpu.codegen.tiles.choice import choose_masks, choose_tiles
from liftgpu.codegen.tiles.item import Item
from liftgpu.codegen.tiles.tile import Tiling
from liftgpu.compiler.tracing import after
from liftgpu.ir.budget import Budget, Exhausted
from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import rewrite
from liftgpu.passes.checks import add_polls, remove_checks
from liftgpu.passes.cleanup import clean
from liftgpu.passes.optimise.deferred_checks import defer_checks
from liftgpu.passes.optimise.gathers import interleave, version_loops
from liftgpu.passes.optimise.hoisting import hoist, promote
from liftgpu.passes.optimise.indexing import join_index_checks
from liftgpu.passes.optimise.nests import fuse, interchange
from liftgpu.passes.optimise.perfect_nests import perfect_nest
from liftgpu.passes.optimise.remainders import shorten_remainders
from liftgpu.passes.optimise.selects import convert_branches
from liftgpu.passes.optimise.simplify import simplify
from liftgpu.passes.optimise.triangles import shift_triangles

LEAST_WORK = 1 << 22  # additions
_MOST_OPERATIONS = 2000
_ENOUGH_ITEMS = 1 << 13  # beyond which a short loop is better unrolled than collapsed
_MARGINS = (1, 3, 8)
_BROAD = 8  # times its margin, a loop has to be to have an interior

_PROOF = Policy(exact=True, trusting=False)

_P = ParamSpec("_P")
Nest = tuple[Label, ...]


def tune(stage: Stage, kernel: Kernel, preconditions: Preconditions) -> Stage:
    """`kernel` is the stage's, before its loops were given polls.

    Tuning is optional. So it has a budget of its own, past which the stage runs as it is.
    """
    try:
        with Budget():
            return _tuned(stage, kernel, preconditions)
    except Exhausted:
        return stage


def _tuned(stage: Stage, kernel: Kernel, preconditions: Preconditions) -> Stage:
    if not preconditions.holds(stage.trips[0] * stage.work * preconditions.repeats - LEAST_WORK):
        return stage
    if kernel.externs:  # which no vector can call, and whose time the rest seldom adds much to
        return stage
    if kernel.find("scan") or sum(1 for _ in kernel.body.walk()) > _MOST_OPERATIONS:
        return stage
    if not kernel.find("claim", "keep") and (perfected := _perfected(stage, kernel, preconditions)):
        capacities = {x: n for x, n in stage.capacities.items() if not x.local}
        kernel, stage = perfected, replace(stage, capacities=capacities)
    # What a claim, a copy of an array or a product of floats means depends on the nest as it is.
    if kernel.find("claim", "keep", "allocate") or kernel.multiplies_floats:
        return replace(
            stage, tuned=True, narrow=narrow_values(kernel, analyse(kernel, preconditions))
        )
    if stage.block or stage.wavefront:
        draft = _polished(Draft(kernel, preconditions), stage.loops)
        kernel, _, narrow = draft.finished(stage.loops, polls=True)
        return replace(stage, kernel=kernel, tuned=True, narrow=narrow)
    items = itertools.accumulate(stage.trips[:-1], operator.mul)
    needed = 1 + sum(not preconditions.holds(count - _ENOUGH_ITEMS) for count in items)
    draft = Draft(after("defer_checks", defer_checks(kernel, preconditions)), preconditions).then(
        simplify, stage.loops[:needed]
    )
    draft, nest = _reordered(draft.then(shift_triangles), stage.loops)
    return _scheduled(stage, _polished(draft, nest), nest)


def _perfected(stage: Stage, kernel: Kernel, preconditions: Preconditions) -> Kernel | None:
    """Return the kernel without its temporary arrays, if the loops of an item can do without."""
    if not kernel.find("allocate") or stage.wavefront or kernel.multiplies_floats:
        return None
    (item,) = (op for op in kernel.find("for") if op.attribute is stage.loops[-1])
    if not (nest := perfect_nest(item, analyse(kernel, preconditions))):
        return None
    body = Block(item.body.params, (*nest.around(nest.ops), item.body.ops[-1]))

    def rule(op: Op) -> list[Op]:
        is_item = op.kind == "for" and op.attribute is item.attribute
        return [replace(op, bodies=(body,)) if is_item else op]

    kernel = after("perfect_nest", clean(replace(kernel, body=rewrite(kernel.body, rule))))
    ranges = analyse(kernel, preconditions)
    fused = (op for op in kernel.find("for") if op.attribute in nest.labels)
    is_right = all(check_parallel(loop, ranges, _PROOF).is_plain for loop in fused)
    return kernel if is_right and not kernel.find("allocate") else None


class Draft:
    """A kernel, which is analysed when a step asks. With `margins`, for its interior alone."""

    def __init__(
        self,
        kernel: Kernel,
        preconditions: Preconditions,
        margins: Mapping[Label, int] | None = None,
    ) -> None:
        self.kernel = kernel
        self.preconditions = preconditions
        self.margins = margins or {}

    @cached_property
    def ranges(self) -> Ranges:
        return analyse(self.kernel, self.preconditions, self.margins)

    def then(
        self,
        step: Callable[Concatenate[Kernel, Ranges, _P], Kernel],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> Draft:
        kernel = after(step.__name__, step(self.kernel, self.ranges, *args, **kwargs))
        return self if _outline(kernel) == _outline(self.kernel) else self._of(kernel)

    def _of(self, kernel: Kernel) -> Draft:
        return Draft(kernel, self.preconditions, self.margins)

    def finished(self, nest: Nest, polls: bool) -> tuple[Kernel, Ranges, frozenset[Value]]:
        draft = self._of(after("remove_checks", clean(remove_checks(self.kernel, self.ranges))))
        narrow = narrow_values(draft.kernel, ranges := draft.ranges)
        kernel = after("shorten_remainders", shorten_remainders(draft.kernel, ranges))
        kernel = after("join_index_checks", join_index_checks(kernel))
        return add_polls(kernel, ranges, nest) if polls else kernel, ranges, narrow


def _outline(kernel: Kernel) -> list[object]:
    return [(op.kind, op.operands, op.results) for op in kernel.body.walk()]


def _reordered(draft: Draft, nest: Nest) -> tuple[Draft, Nest]:
    """An interchange is kept only if its loop collapses and tiles can undo its strides."""

    def collapsed(draft: Draft) -> tuple[Draft, Nest]:
        draft = draft.then(fuse)
        root, ranges = draft.kernel.loop, draft.ranges

        def is_parallel(loop: Op) -> bool:
            return (
                loop.attribute in nest or check_parallel(loop, ranges, _PROOF, root.body).is_plain
            )

        return draft, collapse(root, ranges, is_parallel, ragged=not draft.kernel.find("record"))

    plain = collapsed(draft)
    if len(draft.kernel.find("for")) < 3 or draft.kernel.find("check", "fault"):
        return plain
    hoisted = draft.then(hoist, nest)
    if (turned := hoisted.then(interchange, nest)) is hoisted:
        return plain
    return max(plain, collapsed(turned), key=lambda found: len(found[1]))


def _polished(draft: Draft, nest: Nest) -> Draft:
    draft = draft.then(simplify, nest)
    if draft.kernel.find("scope"):
        draft = draft.then(convert_branches).then(simplify, nest)
    if len(draft.kernel.find("for")) > len(nest):
        draft = draft.then(hoist, nest).then(promote, nest)
        if (versioned := draft.then(version_loops)) is not draft:
            draft = versioned.then(simplify, nest).then(interleave)
    return draft


def _scheduled(stage: Stage, draft: Draft, nest: Nest) -> Stage:
    kernel, ranges, narrow = draft.finished(nest, polls=True)
    counts = nest_trips(kernel, nest, ranges)
    ragged = not ranges.loops[nest[-1]].last.fixed
    order = tuple(range(len(nest))) if ragged else thread_order(kernel, nest, ranges)
    stage = replace(
        stage,
        kernel=kernel,
        loops=nest,
        order=order,
        by_rows=has_long_rows(kernel, nest, order, ranges),
        trips=counts,
        tuned=True,
        ragged=ragged,
        narrow=narrow,
        counters=small_counters(draft.kernel, draft.ranges),
    )
    stage = _tiled(stage, draft, ranges)
    if Tiling.VECTORS in stage.tiles:
        return stage
    item = Item.of(kernel, nest, ragged, (0,) * len(nest))
    if not item or not (masked := choose_masks(item, ranges, nest, order, counts)):
        return stage
    return replace(stage, tiles={**stage.tiles, **masked}, narrow=stage.narrow.union(item.numbers))


def _tiled(stage: Stage, draft: Draft, ranges: Ranges) -> Stage:
    """Add the tiles in which whole items run in lockstep."""
    kernel, nest, narrow = stage.kernel, stage.loops, stage.narrow
    margins = (0,) * len(nest)
    if not stage.ragged and (interior := _interior(draft, stage)):
        kernel, ranges, narrow = _polished(interior, nest).finished(nest, kernel.polls)
        margins = tuple(interior.margins.get(label, 0) for label in nest)
    if not (item := Item.of(kernel, nest, stage.ragged, margins)):
        return stage
    if not (tiles := choose_tiles(item, ranges, nest, stage.order, stage.trips)):
        return stage
    return replace(stage, tiles=tiles, narrow=stage.narrow.union(narrow, item.numbers))


def _interior(draft: Draft, stage: Stage) -> Draft | None:
    """The kernel for items away from the ends, if it wraps, clamps or tests fewer subscripts."""

    def irregular(kernel: Kernel) -> int:
        tests = kernel.find("mod", "wrap", "lt", "le", "eq", "ne")
        return sum(op.operands[0].type.is_integer for op in tests)

    def within(margins: Mapping[Label, int]) -> Draft:
        return Draft(draft.kernel, draft.preconditions, margins).then(simplify, stage.loops)

    def broad(margin: int) -> dict[Label, int]:
        loops = zip(stage.loops, stage.trips, strict=True)
        return {
            label: margin for label, n in loops if draft.preconditions.holds(n - _BROAD * margin)
        }

    if not (before := irregular(draft.kernel)):
        return None
    best = within(broad(_MARGINS[-1]) or broad(_MARGINS[0]))
    if (least := irregular(best.kernel)) >= before:
        return None
    narrower = (within(broad(margin)) for margin in _MARGINS[:-1])
    best = next((x for x in narrower if irregular(x.kernel) <= least), best)
    for label in list(best.margins) if len(best.margins) > 1 else ():
        other = within({x: margin for x, margin in best.margins.items() if x is not label})
        best = other if irregular(other.kernel) <= least else best
    return best
