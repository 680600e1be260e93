"""What has been compiled for a loop, by signature of classes and then by preconditions.

A refusal is remembered too, so that a later entry gives up quickly.
"""

from __future__ import annotations

import marshal
import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from liftgpu.analysis.dependence.mappings import find_alias, lender_of
from liftgpu.analysis.ranges.preconditions import CompiledPreconditions, Preconditions
from liftgpu.compiler.marshalling import Marshaller
from liftgpu.compiler.planning import Variant
from liftgpu.errors import Declined, Reason
from liftgpu.ir.budget import Budget, deadline
from liftgpu.ir.kernel import Kernel
from liftgpu.ir.types import Scalar
from liftgpu.runtime.memory.job import Job, JobSizes
from liftgpu.runtime.support.stopwatch import Setup
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.signature import Arguments, Frame, Signature

MAX_SPECIALISATIONS = 32
MAX_VARIANTS = 16
_REMEMBERED_ARGUMENTS = 256

_Result = TypeVar("_Result")

_compiling = threading.RLock()


@dataclass
class _Specialisation:
    signature: Signature
    kernel: Kernel | Reason
    marshaller: Marshaller | None
    steps_left: float  # of the budget, for each of its variants
    variants: list[tuple[CompiledPreconditions, Variant | Reason]] = field(default_factory=list)
    by_scalars: dict[bytes, tuple[Variant, JobSizes] | Reason] = field(default_factory=dict)


class Finding(NamedTuple):
    """What comes of every entry that has this signature and meets these conditions."""

    signature: Signature
    conditions: CompiledPreconditions | None
    outcome: Variant | Reason


class CodeCache:
    def __init__(
        self,
        specialise: Callable[[Inputs], Kernel],
        plan: Callable[[Kernel, Preconditions], Variant],
    ) -> None:
        self._specialise = specialise
        self._plan = plan
        self._specialisations: list[_Specialisation] = []

    def job(self, frame: Frame) -> tuple[Job, Variant]:
        for known in self._specialisations:
            if arguments := known.signature.bind(frame):
                break
        else:
            known, arguments = self._new_specialisation(frame)
        kernel = accepted(known.kernel)
        packed_args = known.marshaller.load(arguments) if known.marshaller else None
        key = marshal.dumps(arguments.scalars, 2)  # unlike a tuple, it tells 0.0 from -0.0
        if not (found := known.by_scalars.get(key)):
            if len(known.by_scalars) >= _REMEMBERED_ARGUMENTS:
                known.by_scalars.clear()
            found = known.by_scalars[key] = self._measured(known, kernel, arguments)
        variant, sizes = accepted(found)
        job = Job(sizes, arguments.arrays, arguments.buffers, packed_args, frame.math)
        _check_mappings(job)
        return job, variant

    def finding(self, frame: Frame) -> Finding | None:
        """Look up what `job` has already found for such an entry."""
        for known in self._specialisations:
            if arguments := known.signature.bind(frame):
                if isinstance(known.kernel, Reason):
                    return Finding(known.signature, None, known.kernel)
                if known.marshaller:
                    known.marshaller.load(arguments)
                met = (pair for pair in known.variants if pair[0].match(arguments.scalars))
                return next((Finding(known.signature, *pair) for pair in met), None)
        return None

    def _new_specialisation(self, frame: Frame) -> tuple[_Specialisation, Arguments]:
        if len(self._specialisations) >= MAX_SPECIALISATIONS:
            raise Declined(
                f"It has been entered with over {MAX_SPECIALISATIONS} combinations of types."
            )
        inputs = Inputs(frame)
        with Setup(), _compiling:
            kernel = attempt(lambda: self._specialise(inputs), budget := Budget())
            signature = inputs.signature
            marshaller = None if isinstance(kernel, Reason) else Marshaller(signature, kernel)
            known = _Specialisation(signature, kernel, marshaller, budget.left)
            self._specialisations.append(known)
        return known, inputs.finish()

    def _measured(
        self, known: _Specialisation, kernel: Kernel, arguments: Arguments
    ) -> tuple[Variant, JobSizes] | Reason:
        conditions, variant = self._variant(known, kernel, arguments.scalars)
        if isinstance(variant, Reason):
            return variant
        return variant, JobSizes(variant.plan, arguments.scalars, conditions, arguments.places)

    def _variant(
        self, known: _Specialisation, kernel: Kernel, scalars: Sequence[Scalar]
    ) -> tuple[CompiledPreconditions, Variant | Reason]:
        for conditions, variant in known.variants:
            if conditions.match(scalars):
                return conditions, variant
        if len(known.variants) >= MAX_VARIANTS:
            for conditions, variant in known.variants:
                if isinstance(variant, Variant) and conditions.admit(scalars):
                    return conditions, variant
        preconditions = Preconditions(kernel.body.params, scalars)
        with Setup(), _compiling, deadline(math.inf):  # a loop that has been typed usually pays
            variant = attempt(lambda: self._plan(kernel, preconditions), Budget(known.steps_left))
            found = preconditions.conditions(), variant
            known.variants = [*known.variants[1 - MAX_VARIANTS :], found]
        return found


def _check_mappings(job: Job) -> None:
    """Decline a job that writes a file which it also reaches at another address.

    It cannot even run in order, since C compilers tell by addresses whether to vectorise.
    """
    parts = job.whole
    if all(lender_of(part.host) is None for part in parts if part.is_written):
        return
    written, touched = [x.host[x.written] for x in parts], [x.host[x.touched] for x in parts]
    if pair := find_alias(written, touched):
        target, other = (parts[k].array.name for k in pair)
        raise Declined(
            f"It writes `{target}`, which may map the same file or shared memory as `{other}`.",
            "To have it compiled, take both arrays from one mapping.",
        )


def attempt(step: Callable[[], _Result], budget: Budget) -> _Result | Reason:
    try:
        with budget:
            return step()
    except Declined as declined:
        return declined.reason
    except RecursionError:
        return Reason("Its branches or expressions nest too deeply.")


def accepted(result: _Result | Reason) -> _Result:
    if isinstance(result, Reason):
        raise Declined(result)
    return result


def _after_fork() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
