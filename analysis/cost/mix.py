"""The mix of operations in each loop of a kernel, as a compiler and as CPython would run it.

These counts are what the overhead model prices. Unlike those of `analysis.cost.costs`, they never
decide how a loop is scheduled, so they may be as shrewd as they like and still change no result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from liftgpu.analysis.cfg.liveness import live_operations
from liftgpu.analysis.cost.costs import expected_trips, is_predictable
from liftgpu.analysis.cost.routines import Routine, Steps, Sweep
from liftgpu.analysis.ranges.ranges import Access, Ranges
from liftgpu.analysis.ranges.symbolic import ONE, ZERO, Poly, Symbol, floor_divide, maximum
from liftgpu.ir.core import LOOPS, Block, Const, Label, Op, Position, Value
from liftgpu.ir.kernel import EXTERN_CALLS, Array, Kernel
from liftgpu.ir.operators import MATH, PRIMITIVES, Hint

_FUNCTIONS = {row.name: row for row in MATH}
_EXPONENTIALS = frozenset({"exp", "exp2", "log", "log2", "pow"})
_FREE = frozenset(
    {"scope", "jump", "return", "fault", "real", "imag", "complex", "bits", "address_of"}
)
_IMPLIED = (
    "convert",
    "wrap",
    "clamp",
    "real",
    "imag",
    "complex",
    "bits",
)  # and not written in the source
_ARITHMETIC = frozenset({"accumulate", "scan", *PRIMITIVES}).difference(_IMPLIED)
_HEAVY = {"record": 6, "scan": 8}
_FILL_GAIN = 3  # of draws that are made in bulk, over single ones
_FAR = 64  # elements
# How long a result takes to arrive, where that of a float sum takes 1.
_LATENCIES = {"simple": 0.3, "divide": 4.0, "trigonometric": 15.0, "exponential": 8.0}

Counts = defaultdict[str, float]


class Leap(NamedTuple):
    """How an access moves with each step of a loop."""

    array: Array
    steps: Steps  # along each axis; None if it goes where the data send it
    share: float  # of the iterations that make it


@dataclass
class Mix:
    """One iteration of a loop, without the loops inside it."""

    label: Label
    runs: Poly  # for each iteration of the outermost loop
    share: float  # of those that branches let through
    parent: int | None  # the place of the loop around it
    is_exact: bool = True  # no data decide its `runs`, but for the branches
    native: Counts = field(default_factory=lambda: defaultdict(float))
    python: Counts = field(default_factory=lambda: defaultdict(float))
    chain: float = 0.0  # the latency of what it hands on to the next iteration
    vector_bytes: int = 0  # of its widest element, if nothing but strides forbids vectors
    along: list[Leap] = field(default_factory=list)  # from one iteration to the next
    across: list[Leap] = field(default_factory=list)  # from one item to its neighbour
    locked: float = 0.0  # updates of an array that is too large for groups to have copies
    in_numpy: bool = False  # it stands for a loop within one of NumPy's routines
    calls: float = 0.0  # of NumPy's, if the whole kernel is one statement of a host program
    sweeps: list[Sweep] = field(default_factory=list)  # that the routine makes


def mixes(
    kernel: Kernel,
    ranges: Ranges,
    across: Label | None,
    atomic: Mapping[Array, bool],
    is_interchanged: bool,
) -> list[Mix]:
    """Outermost first. Neighbouring items differ in the loop `across`.

    Stores to the `atomic` arrays are atomic, and each has whether that takes a locked instruction.
    If the outermost loop `is_interchanged`, it runs within those that carry no variable.
    """
    return _Counter(kernel, ranges, across, atomic, is_interchanged).mixes


class _Counter:
    def __init__(
        self,
        kernel: Kernel,
        ranges: Ranges,
        across: Label | None,
        atomic: Mapping[Array, bool],
        is_interchanged: bool,
    ) -> None:
        # For each loop in whose place another one runs: that other.
        self._stand_ins = {
            op.attribute: kernel.loop.attribute
            for op in kernel.find("for")
            if is_interchanged and not op.carried
        }
        self._ranges = ranges
        self._across = across and ranges.loops[across].counter
        self._atomic = atomic
        self._written = kernel.written
        self._compiled = live_operations(kernel.body, lambda op: op not in ranges.needless)
        self._source = live_operations(kernel.body, lambda op: op.kind != "check")
        self._numpy = _numpy_scalars(kernel.body)
        self._depths: dict[Value, int] = {}  # of the innermost loop in which each one changes
        self._lasts: dict[Symbol, Poly] = {
            x.counter: x.last for x in ranges.loops.values() if x.counter
        }
        self._routine: Routine | None = None  # whose nest the walk is in
        self._called: set[Hashable] = set()  # the calls of NumPy that have been counted
        self._share = 1.0  # of the latest operation outside a library, whose branches are not calls
        self._helper = ""  # in which the latest operation was written
        self.mixes: list[Mix] = []
        self._loop(kernel.loop, [], 1.0)

    def _loop(self, loop: Op, around: list[Mix], share: float) -> None:
        if around:
            around[-1].python["start"] += share * (not loop.position.in_bulk)
            around[-1].native["simple"] += 4 * share
            outer = around[-1]
            place = next(k for k, x in enumerate(self.mixes) if x is outer)
            mix = Mix(loop.attribute, outer.runs * self._trips(loop), outer.share * share, place)
            mix.is_exact = outer.is_exact and is_predictable(loop, self._ranges)
        else:
            mix = Mix(loop.attribute, ONE, 1.0, None)
        self.mixes.append(mix)
        mix.python["iteration"] = mix.native["simple"] = 1.0
        outer_routine = self._routine
        if around and loop.position.routine and not outer_routine:
            self._routine = self._call(loop, around[-1])
        elif loop.position.routine and not outer_routine:
            self._routine = Routine(loop, self._source, self._steps_in)
            mix.calls = sum(self._routine.calls.values())
        if self._routine:
            work = self._routine.work[mix.label]
            mix.python, mix.sweeps, mix.in_numpy = work.counts, work.sweeps, True
        elif around and loop.position.in_bulk:
            mix.python["iteration"] = 1 / 4
            around[-1].python["function"] += 2 * share
        else:
            self._share = 1.0
        self._depths.update(dict.fromkeys(loop.body.params, len(around) + 1))
        self._block(loop.body, [*around, mix], 1.0)
        self._depths.update(dict.fromkeys(loop.results, len(around)))
        self._routine = outer_routine
        if not any(op.kind in LOOPS for op in loop.body.walk()):
            mix.chain = self._chain(loop)
            is_scalar = mix.chain or mix.label in self._stand_ins
            mix.vector_bytes = 0 if is_scalar else self._vector_bytes(loop)

    def _call(self, nest: Op, caller: Mix) -> Routine:
        """Charge a loop for the calls of NumPy behind a nest in it."""
        routine = Routine(nest, self._source, self._steps_in)
        if nest.position.overhead:  # which stands for all of them
            return routine
        for call, weight in routine.calls.items():
            if (key := (caller.label, nest.position, call)) not in self._called:
                self._called.add(key)
                caller.python["ufunc"] += weight * self._share
        return routine

    def _library_call(self, position: Position, caller: Mix) -> None:
        """Charge a loop for the overhead of a call, once for all the operations behind it."""
        if (key := (caller.label, position, position.overhead)) not in self._called:
            self._called.add(key)
            caller.python["ufunc"] += position.overhead * self._share

    def _trips(self, loop: Op) -> Poly:
        """Return the loop's mean trip count, so a triangle has half of its longest row."""
        last = self._ranges.loops[loop.attribute].last
        is_linear = all(variable in self._lasts for variable in last.variables)
        if not (is_linear and is_predictable(loop, self._ranges)):
            return expected_trips(loop, self._ranges)
        return maximum(self._midway(last) + 1, ZERO)

    def _midway(self, poly: Poly) -> Poly:
        while variables := poly.variables:
            last = self._midway(self._lasts.get(variables[-1], ZERO))
            poly = poly.at(variables[-1], floor_divide(last, Poly.of(2)))
        return poly

    def _block(self, block: Block, nest: list[Mix], share: float) -> None:
        for op in block.ops:
            if op.position.overhead and not self._routine:
                self._library_call(op.position, nest[-1])
            if op in self._source and not self._routine:
                self._in_source(op, nest[-1], share)
            if op.kind in LOOPS:
                self._loop(op, nest, share)
            elif op.kind == "scope":
                self._block(op.body, nest, share)
                self._depths.update(dict.fromkeys(op.results, len(nest)))
            elif op in self._compiled:
                self._in_native(op, nest, share)
            if op.kind == "if":
                for arm, chance in zip(op.bodies, _chances(op, nest[-1].label), strict=True):
                    self._block(arm, nest, share * chance)

    def _in_source(self, op: Op, mix: Mix, share: float) -> None:
        if op.kind in EXTERN_CALLS:
            mix.python["operation"] += share * op.attribute.python_cost
            return
        if op.position.in_bulk:
            is_built_in = op.kind in _ARITHMETIC and not op.position.routine  # as in `sum`
            if is_built_in and self._numpy.intersection(op.operands):
                mix.python["numpy"] += share
            elif is_built_in:
                mix.python["operation"] += share / 4
            return
        for kind, count in self._in_python(op):
            mix.python[kind] += count * share
        if op.position.helper not in ("", self._helper):
            mix.python["call"] += share
        self._helper, self._share = op.position.helper, share

    def _in_python(self, op: Op) -> Iterator[tuple[str, float]]:
        if op.kind in ("load", "store"):
            if op.attribute.local or op.attribute.boxed:
                yield "operation", 1
            else:
                yield op.kind, 1
                yield "axis", max(len(op.attribute.shape) - 1, 0)
        elif op.kind in _FUNCTIONS:
            yield "function", 1 + bool(self._numpy.intersection(op.operands)) / 2
        elif (
            op.kind == "convert" and op.operands[0] in self._numpy and op.result not in self._numpy
        ):
            yield "function", 2  # `int` of a NumPy scalar
        elif op.kind in _ARITHMETIC:
            yield "numpy" if self._numpy.intersection(op.operands) else "operation", 1

    def _in_native(self, op: Op, nest: list[Mix], share: float) -> None:
        """What a loop does not change is computed outside it."""
        depth = len(nest)
        if op.kind in PRIMITIVES or (op.kind == "load" and op.attribute not in self._written):
            depth = max((self._depths.get(x, 0) for x in op.operands), default=0)
        self._depths.update(dict.fromkeys(op.results, depth))
        if not depth:
            return
        mix, (kind, count) = nest[depth - 1], self._kind(op)
        mix.native[kind] += count * share
        if op.kind == "store" and self._atomic.get(op.attribute):
            mix.locked += share
        access = self._ranges.accesses.get(op)
        if not access or access.is_opaque or access.array.local:
            return
        if access.array in self._atomic and not access.writes:
            return
        along = self._stand_ins.get(mix.label, mix.label)
        steps = self._steps_in(op, along, not self._routine or op in self._routine.gathers)
        if steps is None or any(steps):
            mix.along.append(Leap(access.array, steps, share))
        if self._across:
            # Items that each walk a row of their own are as if a row apart.
            apart = self._steps(access, self._across) or (steps and tuple(_FAR * x for x in steps))
            if apart is None or any(apart):
                mix.across.append(Leap(access.array, apart, share))

    def _kind(self, op: Op) -> tuple[str, float]:
        if op.kind == "store" and op.attribute in self._atomic:
            return "atomic", 1
        return kind_of(op, self._ranges.hints.get(op))

    def _steps_in(self, op: Op, loop: Label, may_gather: bool) -> Steps:
        """A routine that does not gather walks along an axis, even where no form shows that."""
        access, counter = self._ranges.accesses[op], self._ranges.loops[loop].counter
        steps = self._steps(access, counter) if counter else None
        if steps is not None or may_gather or not counter:
            return steps
        ages = [max((x.age for x in index.variables), default=-1) for index in access.indices]
        moving = [axis for axis in access.array.order if ages[axis] > counter.age]
        return tuple(int(axis in moving[-1:]) for axis in range(len(ages)))

    def _steps(self, access: Access, counter: Symbol) -> Steps:
        indices = [self._ranges.remainders.get(index, (index,))[0] for index in access.indices]
        later = (x for index in indices for x in index.variables if x.age > counter.age)
        if any(x not in self._lasts for x in later):
            return None
        return tuple(self._ranges.preconditions.value(index.split(counter)[0]) for index in indices)

    def _chain(self, loop: Op) -> float:
        """The longest way from a carried value, or from an element that stays put, to its next."""
        ready: dict[Value, float] = dict.fromkeys(loop.carried, 0.0)
        longest, counter = 0.0, self._ranges.loops[loop.attribute].counter
        for op in (op for op in loop.body.walk() if op in self._compiled):
            known = [ready[x] for x in op.operands if x in ready]
            access = self._ranges.accesses.get(op)
            if access and access.array in self._written and not access.writes:
                ages = (x.age for index in access.indices for x in index.variables)
                if counter and max(ages, default=-1) < counter.age:
                    ready[op.result] = 0.0
            elif op.kind == "accumulate" and op.operands[0].type.is_float:
                longest = max(longest, 1.0)
            elif known and op.kind in PRIMITIVES:
                kind, count = self._kind(op)
                slow = kind == "simple" and (op.result.type.is_float or op.kind == "mul")
                ready[op.result] = max(known) + count * (1.0 if slow else _LATENCIES[kind])
            elif known and (op.kind == "store" or op.attribute is loop.attribute):
                longest = max(longest, *known)
        return longest

    def _vector_bytes(self, loop: Op) -> int:
        """The size of the widest element, if a C compiler is likely to use vector instructions."""
        ops = [op for op in loop.body.walk() if op in self._compiled and op.kind != "jump"]
        plain = ("load", "store", *PRIMITIVES)
        others = (op for op in ops if op.kind != "div")
        if any(op.kind not in plain or self._kind(op)[0] != "simple" for op in others):
            return 0
        arrays = [op.attribute for op in ops if op.kind in ("load", "store")]
        return max((array.type.dtype.itemsize for array in arrays), default=8)


def kind_of(op: Op, hint: Hint | None) -> tuple[str, float]:
    """The parameter of the model that prices a compiled operation, and how many units it is."""
    if op.kind in _FREE or (op.kind == "wrap" and hint):
        return "simple", 0
    if op.kind in EXTERN_CALLS:
        is_filled = op.attribute.fill and op.position.routine  # as an array of draws usually is
        return "exponential", op.attribute.cost / (20 * _FILL_GAIN if is_filled else 20)
    if op.kind not in PRIMITIVES:
        return "atomic" if op.kind == "update" else "simple", _HEAVY.get(op.kind, 1)
    cost = PRIMITIVES[op.kind].cost
    if op.kind in _EXPONENTIALS:
        return "exponential", cost / 20
    if op.kind in _FUNCTIONS and cost >= 20:
        return "trigonometric", cost / 30
    whole = op.kind in ("floordiv", "mod") and op.result.type.is_integer
    if whole and (hint is Hint.NEAR or isinstance(op.operands[1], Const)):
        return "simple", 4 if hint else 8
    return ("divide", cost / 8) if cost >= 8 else ("simple", cost)


def _chances(branch: Op, loop: Label) -> tuple[float, float]:
    """An arm that gives up, or that leaves a loop which the other arm continues, is rare."""
    tests: tuple[Callable[[Block], bool], ...] = (
        lambda arm: arm.ops[-1].kind != "fault",
        lambda arm: bool(arm.jumps_to(loop)),
    )
    for goes_on in tests:
        first, second = map(goes_on, branch.bodies)
        if first != second:
            return float(first), float(second)
    return 0.5, 0.5


def _numpy_scalars(body: Block) -> set[Value]:
    """The values that are likely NumPy's in the source, and so slower than Python's numbers."""
    found: set[Value] = set()
    ops = list(body.walk())
    targets = {op.attribute: op for op in ops if op.bodies}
    for op in ops * 2:
        if op.kind == "load" and not (op.attribute.local or op.attribute.boxed):
            found.add(op.result)
        elif op.kind == "jump":
            target = targets[op.attribute]
            for values in (target.merged, target.results):
                found.update(x for x, y in zip(values, op.operands, strict=False) if y in found)
        elif op.kind in PRIMITIVES and op.kind not in _FUNCTIONS and not PRIMITIVES[op.kind].test:
            as_int = op.kind == "convert" and op.result.type.is_integer
            if not as_int and found.intersection(op.operands):
                found.add(op.result)
    return found
