"""Which nests run as wavefronts, and in what shape. `codegen/wavefront.py` says how they run."""

from __future__ import annotations

from dataclasses import replace

from liftgpu.analysis.cost.costs import is_within, native_work
from liftgpu.analysis.dependence.legality import Policy, check_parallel
from liftgpu.analysis.dependence.skewing import least_skew
from liftgpu.analysis.ranges.ranges import Ranges, analyse
from liftgpu.analysis.workgroups.windows import find_windows, linear_arrays
from liftgpu.codegen.schedule import Stage, Wavefront, has_effect
from liftgpu.codegen.windows import Layout
from liftgpu.compiler.tuning import tune
from liftgpu.ir.core import Block, Label, Op, Value
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.rewrite import exchange
from liftgpu.ir.types import Type

LEAST_WORK = 1 << 22  # additions in the nest
LEAST_SIDE = 64  # rows, and columns
_LIGHT_ITEM, _LONGEST_ITEM = 256, 1 << 18  # additions
_OF_LIGHT_ITEMS = Wavefront(lag=0, rows=16, steps=128, lanes=4)
_OF_HEAVY_ITEMS = Wavefront(lag=0, rows=1, steps=4)
_OF_LIGHT_ITEMS_ON_GPU = Wavefront(lag=0, rows=64, steps=32, threads=256)
_OF_HEAVY_ITEMS_ON_GPU = Wavefront(lag=0, rows=32, steps=8, threads=32)
_FEWEST_STEPS = 16  # to which a tile shrinks, so that its windows fit
_WINDOW_BYTES = 30 << 10
_LONG_PATH = 1 << 25  # additions, which take a GPU's thread about a tenth of a second


def find_wavefront(outer: Op, ranges: Ranges) -> tuple[Op, Wavefront] | None:
    """Return the inner loop and the shape, if that is how the nest is best run.

    The variables that its loops carry are the caller's concern.
    """
    if not (inner := _inner_loop(outer)) or not _is_large(outer, inner, ranges):
        return None
    along_rows = check_parallel(inner, ranges, Policy(exact=False, trusting=False))
    if not along_rows.is_likely_dependent or find_wavefront(inner, ranges):
        return None
    if (skew := least_skew(outer, inner, ranges)) is None:
        return None
    if ranges.preconditions.holds(-native_work(inner.body, ranges) + _LIGHT_ITEM):
        return inner, _OF_LIGHT_ITEMS._replace(lag=skew + 1)  # so that a step's items are apart
    return inner, _OF_HEAVY_ITEMS._replace(lag=skew)


def _inner_loop(outer: Op) -> Op | None:
    """The one loop in the body, if all that has an effect beside it is stores in front of it."""
    loops = [op for op in outer.body.ops if op.kind == "for"]
    if not (outer.is_straight and len(loops) == 1) or loops[0].has_exit:
        return None
    at = outer.body.ops.index(loops[0])
    before = (op for op in outer.body.ops[:at] if op.kind != "store")
    beside = Block((), (*before, *outer.body.ops[at + 1 : -1]))
    return None if any(map(has_effect, beside.walk())) else loops[0]


def _is_large(outer: Op, inner: Op, ranges: Ranges) -> bool:
    """Whether it is a large rectangle, of items that are sure to end soon."""
    rows, columns = (ranges.loops[loop.attribute] for loop in (outer, inner))
    if not all(x.counter and x.last.fixed for x in (rows, columns)):
        return False
    work = (rows.last + 1) * native_work(outer.body, ranges)
    margins = (work - LEAST_WORK, rows.last + 1 - LEAST_SIDE, columns.last + 1 - LEAST_SIDE)
    return all(map(ranges.preconditions.holds, margins)) and is_within(
        inner.body, ranges, _LONGEST_ITEM
    )


def as_wavefront(
    stage: Stage, kernel: Kernel, shape: Wavefront, ranges: Ranges, tuned: bool
) -> Stage:
    """`kernel` is the stage's, and `ranges` are those of the nest as it was written."""
    preconditions, (rows, columns) = ranges.preconditions, stage.trips
    path = (columns + rows * max(shape.lag, 1)) * stage.work  # times the number of columns
    shape = shape._replace(polls=not preconditions.holds(columns * _LONG_PATH - path))
    sunk = _sink_stores(kernel)
    stage = replace(stage, kernel=sunk, order=(0, 1), by_rows=False, wavefront=shape)
    stage = tune(stage, sunk, preconditions) if tuned else stage
    if shape.lanes > 1:
        on_gpu = _with_windows(_OF_LIGHT_ITEMS_ON_GPU._replace(lag=shape.lag), stage, ranges)
    else:  # a step's items run at once there, and so have to be apart
        on_gpu = _OF_HEAVY_ITEMS_ON_GPU._replace(lag=shape.lag + 1)
    return replace(stage, cooperative=replace(stage, wavefront=on_gpu._replace(polls=shape.polls)))


def _with_windows(shape: Wavefront, stage: Stage, as_written: Ranges) -> Wavefront:
    """Shorten the tiles until all windows fit, and failing that leave out the last ones."""
    outer, inner = (op for op in stage.kernel.find("for") if op.attribute in stage.loops)
    ranges = analyse(stage.kernel, as_written.preconditions)
    windows = find_windows(outer, inner, ranges, linear_arrays(stage.loops, as_written))
    while sum(Layout.of(window, shape).bytes for window in windows) > _WINDOW_BYTES:
        if shape.steps > _FEWEST_STEPS:
            shape = shape._replace(steps=shape.steps // 2)
        else:
            windows.pop()
    return shape._replace(windows=windows)


def _sink_stores(kernel: Kernel) -> Kernel:
    """Move the stores in front of the inner loop into its first iteration."""
    outer = kernel.loop
    if not (stores := [op for op in outer.body.ops if op.kind == "store"]):
        return kernel
    (inner,) = (op for op in outer.body.ops if op.kind == "for")
    label, is_first = Label(), Value(Type.BOOL)
    arms = (
        Block((), (*stores, Op("jump", attribute=label))),
        Block((), (Op("jump", attribute=label),)),
    )
    test = Op("eq", (inner.body.params[0], inner.operands[0]), (is_first,))
    scope = Op("scope", attribute=label, bodies=(Block((), (Op("if", (is_first,), bodies=arms),)),))
    sunk = replace(inner, bodies=(Block(inner.body.params, (test, scope, *inner.body.ops)),))
    ops = tuple(sunk if op is inner else op for op in outer.body.ops if op.kind != "store")
    body = exchange(kernel.body, outer, replace(outer, bodies=(Block(outer.body.params, ops),)))
    return replace(kernel, body=body)
