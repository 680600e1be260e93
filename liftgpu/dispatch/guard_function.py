"""A signature's guards as one generated function, which checks an entry in a microsecond or two."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from liftgpu.frontend.iterators import RANGE_ITERATOR, remaining
from liftgpu.frontend.lift import ITERABLE
from liftgpu.ir.types import UNBOUND
from liftgpu.managed import locate
from liftgpu.packing.standin import original_of
from liftgpu.runtime.memory.in_place import is_addressable
from liftgpu.specialise.core import errstate
from liftgpu.specialise.core.guards import ArrayGuard, Constants, FunctionGuard, SourceGuard
from liftgpu.specialise.core.signature import (
    FRAME,
    Signature,
    Source,
    read_global,
    read_local,
    read_trapped,
)


@dataclass(frozen=True, eq=False)
class Scope:
    """Where a loop's values are found."""

    inputs: Sequence[str]  # the variables that its hook is given, after the iterator
    carried: Sequence[str]
    changing: Collection[str]  # the globals and cells that it assigns
    is_for: bool
    globals: dict[str, Any]
    builtins: dict[str, Any]


class GuardFunction(NamedTuple):
    """`check` takes a hook's values, and the frame's locals if it `reads_frame`.

    It returns None, or else the scalars, arrays and buffers that `Signature.bind` would give, the
    buffers' residencies, the carried variables, and objects to hold while the arrays are used.
    Arrays that the signature takes to be different may yet be one view.
    """

    check: Callable[[Any, Any], Any]
    reads_frame: bool


def compile_guards(signature: Signature, scope: Scope) -> GuardFunction | None:
    """Return None for a signature with objects that have to be packed."""
    writer = _Writer(scope)
    for number, (step, guard) in enumerate(signature.steps, 1):
        if not isinstance(guard, SourceGuard | ArrayGuard):
            return None
        if step.parent != FRAME and step.key in scope.changing:  # so its owner decides the guard
            return None
        writer.read(f"v{number}", step)
        writer.check(f"v{number}", guard)
    return writer.finish() if type(scope.globals) is type(scope.builtins) is dict else None


def define(lines: Sequence[str], constants: dict[str, Any]) -> Callable[..., Any]:
    """Return the `function` that the lines define."""
    exec("\n".join(lines), namespace := {"ndarray": np.ndarray, **constants})
    function: Callable[..., Any] = namespace["function"]
    return function


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self._carried = scope.carried
        self._given = {name: f"x{k}" for k, name in enumerate(scope.inputs)}
        self._reads_frame = False
        self._constants = Constants(UNBOUND=UNBOUND, outer=scope.globals, builtin=scope.builtins)
        self._name = self._constants.name
        self._scalars: list[str] = []
        self._arrays: list[str] = []
        self._lines = [
            "def function(values, local):",
            f" v{FRAME}, [iterator, {', '.join(self._given.values())}], held = None, values, ()",
        ]
        if scope.is_for:
            self._require(f"type(iterator) is {self._name(RANGE_ITERATOR)}")
            self._given[ITERABLE] = f"{self._name(remaining)}(iterator)"

    def finish(self) -> GuardFunction:
        buffers = [f"{x}_buffer" for x in self._arrays]
        residencies = [f"{x} and {x}.residency" for x in buffers]
        lists = self._scalars, self._arrays, buffers, residencies
        tuples = ("".join(f"{x}, " for x in each) for each in lists)
        before = ", ".join(f"{name!r}: {self._local(name, 'None')}" for name in self._carried)
        self._lines.append(f" return ({'), ('.join(tuples)}), {{{before}}}, held")
        return GuardFunction(define(self._lines, self._constants), self._reads_frame)

    def _local(self, name: Any, otherwise: str) -> str:
        from_frame = f"local.get({name!r}, {otherwise}) if local else {otherwise}"
        return self._given.get(name, from_frame)

    def _require(self, condition: str) -> None:
        self._lines.append(f" if not ({condition}): return None")

    def read(self, x: str, step: Source) -> None:
        key = self._name(step.key)
        if step.read is read_local:
            self._reads_frame |= step.key not in self._given
            value = self._local(step.key, "UNBOUND")
        elif step.read is read_global and step.parent == FRAME:
            value = f"outer[{key}] if {key} in outer else builtin.get({key}, UNBOUND)"
        elif step.read is read_trapped:  # a hook runs in the user's own state
            value = f"{self._name(errstate.trapped)}()"
        else:
            value = f"{self._name(step.read)}(v{step.parent}, {key})"
        self._lines.append(f" {x} = {value}")

    def check(self, x: str, guard: SourceGuard | ArrayGuard) -> None:
        if isinstance(guard, ArrayGuard):
            self._check_array(x, guard)
            return
        if isinstance(guard, FunctionGuard):
            is_plain = guard.condition(x, self._constants)
            self._lines.append(f" if not ({is_plain}): {x} = {self._name(original_of)}({x})")
        self._require(guard.condition(x, self._constants))
        self._scalars += guard.scalars(x)

    def _check_array(self, x: str, guard: ArrayGuard) -> None:
        self._lines += [
            f" if type({x}) is ndarray: {x}_buffer = None",
            f" elif found := {self._name(locate)}({x}):",
            f"  held, ({x}, {x}_buffer) = (held, {x}), found",
            " else: return None",
        ]
        if guard.same_as < len(self._arrays):
            self._require(f"{x} is {self._arrays[guard.same_as]}")
            return
        self._arrays.append(x)
        self._scalars.append(f"*{x}.shape")
        in_full = f"{self._name(_meets)}({x}, {self._name(guard)})"
        self._require(f"{guard.shortcut(x, self._constants)} or {in_full}")


def _meets(array: Any, guard: ArrayGuard) -> bool:
    """A prepared launch takes only arrays that C can address."""
    return ArrayGuard.of(array, guard.same_as) == guard and is_addressable(array)
