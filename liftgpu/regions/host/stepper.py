"""Running the steps of a host program.

Each step is bound afresh to the variables that the one before has left. So arrays may be swapped or
rebound, and a variable may change its class, at the price of one more signature.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from liftgpu.compiler.programs import CompiledProgram
from liftgpu.dispatch.sites import Site
from liftgpu.errors import Declined
from liftgpu.ir.program import ITEM, Attribute
from liftgpu.ir.types import NUMBERS, UNBOUND, Type
from liftgpu.packing.columns import By
from liftgpu.regions.body import Values
from liftgpu.regions.host.device_machine import DeviceMachine
from liftgpu.regions.host.executor import Executable, Machine, Results
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.program import SideExit
from liftgpu.specialise.core.guards import NumberGuard
from liftgpu.specialise.core.signature import Arguments, Frame, read_local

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
    numbers: list[Any]  # for each variable that is one: its name, its guard's `extract`, its place
    kept: Sequence[Any]  # what has to stay alive for its key to mean the same


class ProgramStepper:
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
        return self._machine.pool.ids

    def iterate(self, item: Any, values: Values, checkpoint: Values) -> Values:
        machine, (*own, attributes, appends) = self._machine, values
        if self._check_pace and self._steps:
            self._check_pace(self._steps)
        self._steps += 1
        machine.pool.collect({*held_by(values), *held_by(checkpoint)})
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
        key = (*map(_likeness, variables.values()), *[(x[0], x[1], id(x[2])) for x in attributes])
        if not (known := self._bindings.get(key)):
            bound = {
                k: x for k, x in {**self._frame.locals, **variables}.items() if x is not UNBOUND
            }
            assigned = {(id(column), slot): value for column, slot, value in attributes}
            try:
                program, arguments = self._compiler.program(
                    self._frame._replace(locals=bound, assigned=assigned)
                )
            except Declined:
                raise SideExit from None
            numbers: list[Any] = [
                (step.key, guard.extract, arguments.places[step.key])
                for step, guard in program.signature.steps
                if step.read is read_local and step.key in variables and type(guard) is NumberGuard
            ]
            known = self._bindings[key] = _Binding(
                program, arguments, numbers, [*variables.values(), attributes]
            )
        program, arguments, numbers, _ = known
        for name, extract, place in numbers:
            (arguments.scalars[place],) = extract(variables[name])
        return program, arguments

    def unpublished(self, values: Values) -> Sequence[Any]:
        *_, attributes, appends = values
        return [attributes, *(item for _, item in self._machine.appended[:appends])]

    def publish(self, values: Values) -> None:
        *_, attributes, appends = values
        for column, slot, value in attributes:
            assign = object.__setattr__ if slot.by is By.ATTRIBUTE else operator.setitem
            assign(column.objects[0], slot.name, value)
        for target, item in self._machine.appended[:appends]:
            target.append(item)


def _likeness(value: Any) -> object:
    kind = type(value)
    is_number = kind in NUMBERS and (kind is not int or Type.I64.low <= value <= Type.I64.high)
    return kind if is_number else id(value)
