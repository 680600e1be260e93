"""Running the steps of a host program.

Each step is bound afresh to the variables that the one before has left. So arrays may be swapped or
rebound, and a variable may change its class, at the price of one more signature.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.sites import Site
from liftgpu.errors import Declined, Reason
from liftgpu.ir.items import Span
from liftgpu.ir.program import ITEM, Attribute, Target
from liftgpu.ir.types import UNBOUND
from liftgpu.packing.columns import By
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.executor import Executable, Machine, Results
from liftgpu.regions.inner_loops import is_scalar
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.native.recorder import Snapshot, Step
from liftgpu.regions.native.tracer import Tracer, can_count
from liftgpu.regions.steps import SideExit
from liftgpu.runtime.devices.device import Device
from liftgpu.specialise.core.guards import NumberGuard
from liftgpu.specialise.core.signature import Arguments, Frame, read_local

Values = Sequence[Any]  # of the carried variables, and then whatever else passes between steps

_MOST_BINDINGS = 16


def run_step(
    program: CompiledProgram,
    machine: Machine,
    arguments: Arguments,
    traced: Executable | None = None,
) -> Results:
    program.executable = program.executable or Executable(program.program)
    executable = traced or program.executable
    results: Results = executable.run(
        machine, arguments.scalars, arguments.arrays, arguments.values
    )
    return results


class _Binding(NamedTuple):
    program: CompiledProgram
    arguments: Arguments
    numbers: list[Any]  # for each changing one: its position, its guard's `extract`, its place
    kept: Sequence[Any]  # what has to stay alive for its key to mean the same


class Stepper:
    """After the variables, its values have the assigned attributes and the number of appends."""

    def __init__(
        self,
        site: Site,
        span: Span | None,
        machine: DeviceMachine,
        frame: Frame,
        check_pace: Callable[[int], None] | None,
        needs_driver: bool,
    ) -> None:
        self._check_pace = check_pace
        self._steps = 0
        self.obstacle: Reason | None = None  # what is not supported, if a step has come to such
        self._compiler = site.compiler
        self._names = site.loop.carried
        self._machine = machine
        self._frame = frame
        self._bindings: dict[Hashable, _Binding] = {}
        self.first: Values = [*(frame.locals.get(x, UNBOUND) for x in self._names), (), 0]
        self._item = None if span is None else 0  # one of the class that a driver counts with
        self._tracer: Tracer | None = None
        device = machine.queue.device
        if isinstance(device, Device) and device.has_native_queue and can_count(span):
            self._tracer = Tracer(machine, len(self._names), span, needs_driver)

    @property
    def made(self) -> Collection[int]:
        """The ids of the arrays that the region has made."""
        return self._machine.pool.ids

    def iterate(self, item: Any, values: Values, checkpoint: Values) -> Values:
        """Queue the kernels of one step. Raises `SideExit`."""
        machine, (*own, attributes, appends) = self._machine, values
        self._begin_step()
        machine.pool.collect(itertools.chain(held_by(values), held_by(checkpoint)))
        del machine.appended[appends:]
        before = _snapshot(item, values)
        machine.program, arguments, numbers, _ = self._bind(before)
        traced = self._tracer.begin_step(machine.program) if self._tracer else None
        try:
            targets, results = run_step(machine.program, machine, arguments, traced)
        except SideExit as leaving:
            self.obstacle = machine.program.program.obstacles.get(leaving.line)
            raise
        places = [_place(target, arguments) for target in targets]
        variables = dict(zip(self._names, own, strict=True))
        assigned = {(column, slot): value for column, slot, value in attributes}
        for place, value in zip(places, results, strict=True):
            if isinstance(place, str):
                variables[place] = value
            elif value is not UNBOUND:
                assigned[place] = value
        for new, old in zip(variables.values(), self.first, strict=False):
            if new is None and old is not None:  # which the dispatcher has no way to assign
                raise SideExit
        attributes = tuple((*place, value) for place, value in assigned.items())
        values = [*variables.values(), attributes, len(machine.appended)]
        if traced:
            assert self._tracer and machine.trace is not None
            after = _snapshot(item, values)
            positions = {x: k for k, x in enumerate((*self._names, ITEM, *after.slots))}
            moving = [(position, place) for position, _, place in numbers]
            stored = [
                positions[x] if is_scalar(y) else None for x, y in zip(places, results, strict=True)
            ]
            step = Step(arguments.scalars, moving, machine.trace, stored)
            self._tracer.record(step, before, after)
        return values

    def _begin_step(self) -> None:
        if self._check_pace and self._steps:
            self._check_pace(self._steps)
        self._steps += 1

    def may_go_native(self, values: Values) -> bool:
        """Whether the native driver has a recording of a step that started like this."""
        if not (tracer := self._tracer):
            return False
        if parted := self._machine.parted:
            tracer.part_with(parted)
            parted.clear()
        return tracer.has_tape and tracer.knows(_snapshot(self._item, values))

    def run_natively(self, item: Any, values: Values, most: int) -> tuple[int, Values]:
        """Run up to so many steps, with no kernel waiting. Return how many, and what they leave.

        Raises `SideExit`.
        """
        assert self._tracer
        self._begin_step()
        del self._machine.appended[values[-1] :]
        steps, (changing, slots, _) = self._tracer.play(_snapshot(item, values), most)
        count = len(self._names)
        attributes = tuple((*slot, x) for slot, x in zip(slots, changing[count + 1 :], strict=True))
        values = [*changing[:count], attributes, len(self._machine.appended)]
        self._machine.pool.keep(held_by(values))
        return steps, values

    def close(self) -> None:
        if self._tracer:
            self._tracer.close()

    def _bind(self, now: Snapshot) -> _Binding:
        """A step that differs from an earlier one only in its numbers needs no guards checked."""
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings = {}
        if dropped := self._machine.dropped:
            bindings = self._bindings.items()
            self._bindings = {k: x for k, x in bindings if dropped.isdisjoint(held_by(x.kept))}
            dropped.clear()
        if not (known := self._bindings.get(now.key)):
            known = self._bindings[now.key] = self._bind_afresh(now)
        for k, extract, place in known.numbers:
            (known.arguments.scalars[place],) = extract(now.changing[k])
        return known

    def _bind_afresh(self, now: Snapshot) -> _Binding:
        variables = dict(zip((*self._names, ITEM), now.changing, strict=False))
        assigned = zip(now.slots, now.changing[len(variables) :], strict=True)
        slots = {(id(column), slot): value for (column, slot), value in assigned}
        bound = {k: x for k, x in {**self._frame.locals, **variables}.items() if x is not UNBOUND}
        frame = self._frame._replace(locals=bound, assigned=slots)
        try:
            program, arguments = self._compiler.program(frame)
        except Declined:
            raise SideExit from None
        self._machine.adopt_managed(arguments)
        positions: dict[Hashable, int] = {x: k for k, x in enumerate((*variables, *slots))}
        signature, numbers = program.signature, []
        places = itertools.accumulate(signature.scalars, initial=0)
        for (step, guard), place in zip(signature.steps, places, strict=False):
            holder = id(arguments.values[step.parent])
            name = step.key if step.read is read_local else (holder, step.key)
            if type(guard) is NumberGuard and name in positions:
                numbers.append((positions[name], guard.extract, place))
        return _Binding(program, arguments, numbers, now.changing)

    def unpublished(self, values: Values) -> Sequence[Any]:
        """Return the objects that `publish` is to store."""
        *_, attributes, appends = values
        return [attributes, *(item for _, item in self._machine.appended[:appends])]

    def publish(self, values: Values) -> None:
        """Make the changes to objects that the steps so far have put off."""
        *_, attributes, appends = values
        for column, slot, value in attributes:
            assign = object.__setattr__ if slot.by is By.ATTRIBUTE else operator.setitem
            assign(column.objects[0], slot.name, value)
        for target, item in self._machine.appended[:appends]:
            target.append(item)


def _snapshot(item: Any, values: Values) -> Snapshot:
    *own, attributes, _ = values
    changing = [*own, item, *(value for _, _, value in attributes)]
    slots = [(column, slot) for column, slot, _ in attributes]
    return Snapshot(changing, slots, (*map(_likeness, changing), *slots))


def _place(target: Target, arguments: Arguments) -> Any:
    """Return the name of a variable, or an attribute's column and slot."""
    return (
        (arguments.values[target.source], target.slot) if isinstance(target, Attribute) else target
    )


def _likeness(value: Any) -> object:
    return type(value) if is_scalar(value) else id(value)
