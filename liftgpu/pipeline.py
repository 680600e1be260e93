"""The compiler, from a source loop and the values at its header to a job that a device can run.

    lift        bytecode to a dataflow graph            once for a loop
    privatise   sums and last values become outputs
    specialise  types, inlining and explicit checks     once for each signature of classes
    count       `while` loops and increment variables
    analyse     ranges, dependences and footprints      once for each set of entry conditions
    schedule    the nest to collapse
    remove      the checks that cannot fail

Any step may raise `Declined`. That too is remembered, so a later entry gives up quickly.
"""

from __future__ import annotations

import functools
import marshal
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import TypeVar

from liftgpu import reasons
from liftgpu.analysis.aliases import find_overlap
from liftgpu.analysis.carried import recurrences
from liftgpu.analysis.dependence import find_dependence
from liftgpu.analysis.entry import Conditions, Entry
from liftgpu.analysis.footprints import footprints
from liftgpu.analysis.ranges import Ranges, analyse
from liftgpu.codegen.schedule import schedule
from liftgpu.errors import Declined, Reason
from liftgpu.frontend import versions
from liftgpu.frontend.graph import Graph, SourceLoop
from liftgpu.frontend.lift import lift_helper, lift_loop
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.model import LOOPS, Function, Op
from liftgpu.ir.types import Scalar
from liftgpu.ir.verifier import verify
from liftgpu.options import FLOATS, Options, debugging
from liftgpu.passes.calls import Context
from liftgpu.passes.checks import add_polls, remove_checks
from liftgpu.passes.cleanup import clean
from liftgpu.passes.counted import count_loops
from liftgpu.passes.inputs import Arguments, Frame, Inputs, Signature
from liftgpu.passes.privatise import privatise
from liftgpu.passes.specialise import specialise
from liftgpu.passes.sums import check_sums
from liftgpu.runtime.job import Extent, Job
from liftgpu.runtime.plan import Plan

MAX_SPECIALISATIONS = 32
MAX_VARIANTS = 16
_REMEMBERED_ARGUMENTS = 256

_Result = TypeVar("_Result")
_Model = TypeVar("_Model", Function, Kernel)

_compiling = threading.RLock()


@dataclass(frozen=True)
class Variant:
    """A plan, and for each marked loop inside it: why it must run in order, or None."""

    plan: Plan
    inner: Mapping[int, Reason | None]


@dataclass
class _Specialisation:
    signature: Signature
    kernel: Kernel | Reason
    variants: list[tuple[Conditions, Variant | Reason]] = field(default_factory=list)
    by_scalars: dict[bytes, tuple[Variant, Extent] | Reason] = field(default_factory=dict)


class LoopCompiler:
    def __init__(self, graph: Graph, loop: SourceLoop, marks: Mapping[int, Options]) -> None:
        """`marks` has the options of this loop and of the function's other candidates, by site."""
        self._graph = graph
        self._loop = loop
        self._marks = marks
        nested = (x.site for x in graph.loops if x.header in loop.blocks and x.site in marks)
        self._floats = min((marks[site].floats for site in nested), key=FLOATS.index)
        self._specialisations: list[_Specialisation] = []

    def job(self, frame: Frame) -> tuple[Job, Variant]:
        for known in self._specialisations:
            if arguments := known.signature.bind(frame):
                break
        else:
            known, arguments = self._new_specialisation(frame)
        kernel = _accepted(known.kernel)
        key = marshal.dumps(arguments.scalars, 2)  # unlike a tuple, it tells 0.0 from -0.0
        if not (found := known.by_scalars.get(key)):
            if len(known.by_scalars) >= _REMEMBERED_ARGUMENTS:
                known.by_scalars.clear()
            found = known.by_scalars[key] = self._measured(known, kernel, arguments.scalars)
        variant, extent = _accepted(found)
        job = Job(extent, arguments.arrays)
        parts = job.whole
        written, touched = [x.host[x.written] for x in parts], [x.host[x.touched] for x in parts]
        if pair := find_overlap(written, touched):
            raise _declined(reasons.overlap(*(parts[k].array.name for k in pair)))
        return job, variant

    # The steps

    @functools.cached_property
    def lifted(self) -> Function | Reason:
        return _attempt(lambda: _verified(privatise(_verified(lift_loop(self._graph, self._loop)))))

    def _specialise(self, inputs: Inputs) -> Kernel:
        exact = self._floats == "exact"
        cells = {*self._graph.code.co_cellvars, *self._graph.code.co_freevars}
        context = Context(_helper, exact, frozenset(cells.intersection(self._loop.carried)))
        kernel = clean(_verified(specialise(_accepted(self.lifted), inputs, context)))
        if not any(op.kind in LOOPS and op.body.jumps_to(op.attribute) for op in kernel.body.ops):
            raise Declined("With these values, its first iteration always raises or leaves it.")
        kernel = _verified(clean(count_loops(check_sums(kernel, exact))))
        if kernel.loop.kind != "for":
            raise Declined(
                "Its test does not compare an int that has a fixed step with a fixed bound.",
                "Write it as a `for` loop over a range.",
            )
        if kernel.loop.carried:
            raise _declined(reasons.recurrence(kernel.loop.carried[0].name))
        return kernel

    def _plan(self, kernel: Kernel, entry: Entry) -> Variant:
        ranges = analyse(kernel, entry)
        root = kernel.loop
        loop = ranges.loops[root.attribute]
        setup = kernel.body.ops[: kernel.body.ops.index(root)]
        if not (loop.counter and loop.last.fixed) or any(op.kind == "load" for op in setup):
            raise Declined("Its bound is read from an array.", "Read the bound before the loop.")
        if any(op.kind == "check" and op not in ranges.needless for op in setup):
            raise Declined("Its test raises, or its step does not lead towards its bound.")
        if reason := self._obstacle(kernel, ranges, root, root):
            raise _declined(reason)

        marked = [
            op for op in root.body.walk() if op.kind in LOOPS and op.attribute.site in self._marks
        ]
        inner = {op.attribute.site: self._obstacle(kernel, ranges, op, op) for op in marked}
        nest = schedule(
            kernel,
            ranges,
            lambda outer, op: op in marked and not self._obstacle(kernel, ranges, op, outer),
        )
        parts = footprints(kernel, ranges)
        kernel = _verified(add_polls(clean(remove_checks(kernel, ranges)), ranges, nest.loops))
        return Variant(Plan(kernel, nest, ranges, parts, self._floats), inner)

    def _obstacle(self, kernel: Kernel, ranges: Ranges, loop: Op, around: Op) -> Reason | None:
        """Why the loop's iterations cannot run apart, each with the rest of `around`'s body."""
        site = loop.attribute.site
        source = next(
            op
            for op in _accepted(self.lifted).body.walk()
            if op.kind in LOOPS and op.attribute.site == site
        )
        if names := recurrences(source).intersection(param.name for param in loop.carried):
            return reasons.recurrence(min(names))
        if loop.kind != "for" or loop.has_exit:
            return Reason("It can end before its last iteration.")
        accesses = (a for a in ranges.accesses.values() if around.attribute in a.loops)
        found = find_dependence(ranges, loop.attribute, accesses)
        if not found or (found.distance is None and self._marks[site].assume_independent):
            return None
        return reasons.dependence(kernel, found, self._graph.loops[site].name)

    # Remembering

    def _new_specialisation(self, frame: Frame) -> tuple[_Specialisation, Arguments]:
        if len(self._specialisations) >= MAX_SPECIALISATIONS:
            raise Declined(
                f"It has been entered with over {MAX_SPECIALISATIONS} combinations of types."
            )
        inputs = Inputs(frame)
        with _compiling:
            kernel = _attempt(lambda: self._specialise(inputs))
            self._specialisations.append(known := _Specialisation(inputs.signature, kernel))
        return known, inputs.finish()

    def _measured(
        self, known: _Specialisation, kernel: Kernel, scalars: Sequence[Scalar]
    ) -> tuple[Variant, Extent] | Reason:
        variant = self._variant(known, kernel, scalars)
        return variant if isinstance(variant, Reason) else (variant, Extent(variant.plan, scalars))

    def _variant(
        self, known: _Specialisation, kernel: Kernel, scalars: Sequence[Scalar]
    ) -> Variant | Reason:
        for conditions, variant in known.variants:
            if conditions.match(scalars):
                return variant
        if len(known.variants) >= MAX_VARIANTS:
            for conditions, variant in known.variants:
                if isinstance(variant, Variant) and conditions.admit(scalars):
                    return variant
        entry = Entry(kernel.body.params, scalars)
        with _compiling:
            variant = _attempt(lambda: self._plan(kernel, entry))
            known.variants = [*known.variants[1 - MAX_VARIANTS :], (entry.conditions(), variant)]
        return variant


@functools.lru_cache(maxsize=256)
def _helper(code: CodeType) -> Function:
    version = versions.current()
    assert version
    return _verified(lift_helper(Graph(code, version)))


def _verified(model: _Model) -> _Model:
    if debugging():
        verify(model)
    return model


def _attempt(step: Callable[[], _Result]) -> _Result | Reason:
    try:
        return step()
    except Declined as declined:
        return declined.reason
    except RecursionError:
        return Reason("Its branches or expressions nest too deeply.")


def _accepted(result: _Result | Reason) -> _Result:
    if isinstance(result, Reason):
        raise _declined(result)
    return result


def _declined(reason: Reason) -> Declined:
    return Declined(reason.cause, reason.remedy)


def _after_fork() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
