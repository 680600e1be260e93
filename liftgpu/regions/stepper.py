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
from liftgpu.errors import Declined
from liftgpu.ir.program import ITEM, Attribute
from liftgpu.ir.types import UNBOUND
from liftgpu.packing.columns import By
from liftgpu.regions.device_machine import DeviceMachine
from liftgpu.regions.executor import Executable, Machine, Results
from liftgpu.regions.inner_loops import is_scalar
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.steps import SideExit
from liftgpu.specialise.core.guards import NumberGuard
from liftgpu.specialise.core.signature import Arguments, Frame, read_local

Values = Sequence[Any]  # of the carried variables, and then whatever else passes between steps

_MOST_BINDINGS = 16


def run_step(program: CompiledProgram, machine: Machine, arguments: Arguments) -> Results:
    program.executable = executable = program.executable or Executable(program.program)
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
        machine: DeviceMachine,
        frame: Frame,
        check_pace: Callable[[int], None] | None,
    ) -> None:
        self._check_pace = check_pace
        self._steps = 0
        self._compiler = site.compiler
        self._names = site.loop.carried
        self._machine = machine
        self._frame = frame
        self._bindings: dict[Hashable, _Binding] = {}
        self.first: Values = [*(frame.locals.get(x, UNBOUND) for x in self._names), (), 0]

    @property
    def made(self) -> Collection[int]:
        """The ids of the arrays that the region has made."""
        return self._machine.pool.ids

    def iterate(self, item: Any, values: Values, checkpoint: Values) -> Values:
        """Queue the kernels of one step. Raises `SideExit`."""
        machine, (*own, attributes, appends) = self._machine, values
        if self._check_pace and self._steps:
            self._check_pace(self._steps)
        self._steps += 1
        machine.pool.collect(itertools.chain(held_by(values), held_by(checkpoint)))
        del machine.appended[appends:]
        variables = dict(zip(self._names, own, strict=True))
        machine.program, arguments = self._bind(variables | {ITEM: item}, attributes)
        assigned = {(column, slot): value for column, slot, value in attributes}
        for target, value in zip(*run_step(machine.program, machine, arguments), strict=True):
            if not isinstance(target, Attribute):
                variables[target] = value
            elif value is not UNBOUND:
                assigned[arguments.values[target.source], target.slot] = value
        attributes = tuple((*place, value) for place, value in assigned.items())
        return [*variables.values(), attributes, len(machine.appended)]

    def _bind(
        self, variables: dict[str, Any], attributes: Any
    ) -> tuple[CompiledProgram, Arguments]:
        """A step that differs from an earlier one only in its numbers needs no guards checked."""
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings = {}
        if dropped := self._machine.dropped:
            bindings = self._bindings.items()
            self._bindings = {k: x for k, x in bindings if dropped.isdisjoint(held_by(x.kept))}
            dropped.clear()
        slots = {(id(column), slot): value for column, slot, value in attributes}
        changing = [*variables.values(), *slots.values()]
        key = *map(_likeness, changing), *slots
        if not (known := self._bindings.get(key)):
            known = self._bindings[key] = self._bind_afresh(variables, slots, changing)
        program, arguments, numbers, _ = known
        for k, extract, place in numbers:
            (arguments.scalars[place],) = extract(changing[k])
        return program, arguments

    def _bind_afresh(
        self, variables: dict[str, Any], slots: dict[tuple[int, Hashable], Any], changing: list[Any]
    ) -> _Binding:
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
        return _Binding(program, arguments, numbers, changing)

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


def _likeness(value: Any) -> object:
    return type(value) if is_scalar(value) else id(value)
