"""The loops inside a region that have kernels of their own, and which those are."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from liftgpu.codegen.plan import Plan
from liftgpu.compiler.programs import has_statements_worth_driving
from liftgpu.dispatch import levels
from liftgpu.dispatch.sites import Site
from liftgpu.dispatch.strategy import Choice, RetryLater, Strategy
from liftgpu.errors import Declined, LiftError
from liftgpu.frontend.iterators import cursor
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.items import Span
from liftgpu.ir.kernel import Reduction
from liftgpu.ir.program import Offload, Outcomes
from liftgpu.ir.types import NUMBERS, UNBOUND, Scalar, Type
from liftgpu.regions.steps import SideExit
from liftgpu.specialise.core.signature import Frame

_known_outcomes = WeakKeyDictionary[Plan, Sequence[tuple[str, type]]]()


class Entry(NamedTuple):
    """A step has come to an inner loop."""

    loop: Offload
    variables: dict[str, Any]  # those that steps change
    span: Span | None

    @staticmethod
    def of(loop: Offload, objects: Sequence[Any]) -> Entry:
        variables, span = dict(zip(loop.given, objects, strict=False)), None
        if len(objects) > len(variables):
            try:
                span = (
                    objects[-1] if type(objects[-1]) is range else cursor(iter(objects[-1])).items
                )
            except (Declined, TypeError):
                raise SideExit from None
        return Entry(loop, variables, span)

    @property
    def is_empty(self) -> bool:
        return self.span is not None and not self.span


class InnerLoops:
    """Those of one region during one call.

    All start with kernels of their own. Dry runs then show which are better as a part of the
    program, and what the others assign.
    """

    def __init__(self, site: Site, sites: Mapping[int, Site], device: str, is_driven: bool) -> None:
        self.sites = sites
        self.is_driven = is_driven  # so that launches are cheap
        self._device = device
        self._offloaded = {n for n in site.inner if not sites[n].is_enclosing}

    @property
    def offloads(self) -> dict[int, Outcomes]:
        """As a `Frame` has them."""
        return {n: self.sites[n].outcomes for n in self._offloaded}

    def variables(self, entry: Entry, frame: Frame) -> dict[str, Any]:
        """Return all that the loop uses, given the frame at the region's start."""
        unchanging = {name: frame.locals.get(name, UNBOUND) for name in entry.loop.unchanging}
        return {name: x for name, x in (unchanging | entry.variables).items() if x is not UNBOUND}

    def choose(self, site: Site, frame: Frame, span: Span | None, quiet: bool) -> Choice:
        """Raises `Declined` if it is no kernel, and `SideExit` if a region cannot run that."""
        if span is not None:
            frame = frame._replace(locals={**frame.locals, ITERABLE: span})
        try:
            choice = Strategy(site, self.sites, self._device, quiet).choose(frame)
        except (RetryLater, LiftError):
            raise SideExit from None
        if not site.is_candidate and _reorders(choice):  # nobody has asked for that
            choice = Choice(*site.compiler.in_order(frame))
        plan, packed = choice.job.plan, choice.job.packed_args
        if plan.endless or plan.defers or (packed and (packed.sends or packed.copies_arrays)):
            raise SideExit
        return choice

    def try_out(self, entry: Entry, frame: Frame) -> Choice | None:
        """Choose for a dry run. Return None if the loop is no longer to be offloaded."""
        site = self.sites[entry.loop.site]
        if site.marked or site.has_inner_marks:
            choice = self._for_a_mark(site, entry, frame)
        else:
            choice = self._if_better(site, entry, frame)
        if choice:
            site.expect(x for x in _outcomes(choice.job.plan) if x[0] in entry.loop.carried)
        else:
            self._offloaded.discard(entry.loop.site)
        return choice

    def _first_job(self, site: Site, entry: Entry, frame: Frame) -> Choice:
        frame = frame._replace(locals=self.variables(entry, frame))
        return self.choose(site, frame, entry.span, quiet=True)

    def _for_a_mark(self, site: Site, entry: Entry, frame: Frame) -> Choice | None:
        try:
            return self._first_job(site, entry, frame)
        except Declined:
            if not site.encloses:
                raise SideExit from None
            return None

    def _if_better(self, site: Site, entry: Entry, frame: Frame) -> Choice | None:
        """A loop of array statements is better taken in, together with the loops inside it."""
        carried = (entry.variables[name] for name in entry.loop.carried)
        if not all(x is UNBOUND or type(x) in NUMBERS for x in carried):
            return None
        with contextlib.suppress(SideExit):
            try:
                choice = self._first_job(site, entry, frame)
            except Declined:
                return None
            is_split = self.is_driven and has_statements_worth_driving(choice.job.sizes)
            if not (is_split or levels.prefers_program(choice.job, self._device)):
                return choice
        self._offloaded.difference_update(site.inner)
        return None

    def results(self, entry: Entry, assigned: Mapping[str, Any]) -> list[Scalar]:
        """Return those of the operation. An outcome that it has none for is a side exit."""
        loop = entry.loop
        for name, value in assigned.items():
            is_expected = (name, type(value)) in loop.outcomes and is_scalar(value)
            if name in loop.carried and not (is_expected or value is entry.variables[name]):
                self.sites[loop.site].expect([(name, type(value))] if is_scalar(value) else [])
                raise SideExit
        results: list[Scalar] = []
        for name, kind in loop.outcomes:
            is_assigned = type(value := assigned.get(name)) is kind and is_scalar(value)
            results += is_assigned, plain(value if is_assigned else kind(0))
        return results


def is_scalar(value: Any) -> bool:
    kind = type(value)
    return kind in NUMBERS and (kind is not int or Type.I64.low <= value <= Type.I64.high)


def plain(number: Any) -> Scalar:
    """Return it as one of Python's own."""
    scalar: Scalar = number.item() if hasattr(number, "item") else number
    return scalar


def _outcomes(plan: Plan) -> Sequence[tuple[str, type]]:
    """Return each variable that it may assign, with each class that it may give it."""
    if plan not in _known_outcomes:
        found = []
        for stage in plan.stages:
            for op in stage.kernel.find("accumulate", "record"):
                kinds = op.attribute.kinds if op.kind == "record" else [op.attribute.kind]
                found += [(op.attribute.variable, kind) for kind in kinds]
        _known_outcomes[plan] = found
    return _known_outcomes[plan]


def _reorders(choice: Choice) -> bool:
    kernels = [stage.kernel for stage in choice.job.plan.stages]
    reductions = (x.kind for kernel in kernels for x in kernel.outputs if isinstance(x, Reduction))
    scans = (
        op.results[0].type
        for kernel in kernels
        for op in kernel.find("scan")
        if op.attribute == "add"
    )
    types = (*map(NUMBERS.__getitem__, reductions), *scans)
    return choice.variant.reorders or any(type.part.is_float for type in types)
