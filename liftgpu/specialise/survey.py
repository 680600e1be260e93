"""Finding all that keeps a loop from being compiled, once specialisation has met the first.

The survey is a walk of its own, whose kernel is thrown away. An operation that cannot be compiled
is noted, and gives `UNKNOWN`. So does any operation on that, and without blame, since it might be
supported for the real value. Both arms of a branch on it are walked.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial

from liftgpu.errors import Declined, Obstacle, Unsupported
from liftgpu.ir.budget import Overdue
from liftgpu.ir.core import LOOPS, TERMINATORS, Function, Op, Value
from liftgpu.ir.types import Type
from liftgpu.specialise import calls
from liftgpu.specialise.activation import Activation
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.assumptions import Assumptions
from liftgpu.specialise.core.inputs import Inputs
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.scalars import Raises
from liftgpu.specialise.core.specialiser import Context
from liftgpu.specialise.driver import Driver, walk
from liftgpu.specialise.library.loops import Heading, repeat, up_to

UNKNOWN = AbstractValue(abstract.Foreign("the result of what is not supported"))

# These are no less right for unknown operands, which they only pass on.
_PASSING = TERMINATORS - {"if"} | {"scope", "py.bound", "py.tuple", "py.define"}
# One of these that fails may have jumped already, so the walk cannot go on after it.
_JUMPING = TERMINATORS | {"scope", "py.yield", "py.delegate", *LOOPS}


def survey(function: Function, inputs: Inputs, context: Context) -> list[Obstacle]:
    """The obstacles in the order in which they are met, as far as the walk and its limits go."""
    found: list[Obstacle] = []
    with contextlib.suppress(Declined, Overdue, RecursionError):
        walk(partial(_Survey, found, inputs, context), function)
    return found


def _is_unknown(value: AbstractValue) -> bool:
    return any(part == UNKNOWN.shape for part in abstract.within(value.shape))


class _Survey(Driver):
    def __init__(
        self, found: list[Obstacle], inputs: Inputs, context: Context, assumptions: Assumptions
    ) -> None:
        super().__init__(inputs, context, assumptions)
        self._found = found
        self._bodies = 0  # of loops, that have been begun
        self._guesses = 0  # operations whose outcome was taken to be unknown

    def _results(
        self, op: Op, call: Activation, operands: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        if self._is_undecided(op, operands):
            return self._unknown(op, call, operands)
        if call.is_borrowed:  # what fails in a library fails in the user's call to it
            return super()._results(op, call, operands)
        bodies, guesses = self._bodies, self._guesses
        try:
            return super()._results(op, call, operands)
        except Obstacle as obstacle:
            unstarted = op.kind == "py.for" and bodies == self._bodies
            if op.kind in _JUMPING and not (unstarted or op.kind == "py.opaque"):
                raise Declined(obstacle.reason) from None
            if guesses == self._guesses:  # or a guess within a helper may be the cause
                self._found.append(obstacle)
        return self._unknown(op, call, operands)

    def _is_undecided(self, op: Op, operands: Sequence[AbstractValue]) -> bool:
        """Whether an unknown value would decide if the operation can be compiled."""
        if op.kind in _PASSING or op.kind == "py.unsupported":
            return False
        if op.kind == "py.for":
            return _is_unknown(operands[0])
        if op.kind == "py.call" and not _is_unknown(operands[0]):
            return calls.is_from_library(operands[0]) and any(map(_is_unknown, operands))
        return any(map(_is_unknown, operands))

    def _unknown(
        self, op: Op, call: Activation, operands: list[AbstractValue]
    ) -> Sequence[AbstractValue]:
        self._guesses += 1
        match op.kind:
            case "py.opaque":
                raise Raises
            case "if":
                return self._op(op, call, [abstract.number(bool, Value(Type.BOOL))])
            case "py.for":
                heading = Heading(op.attribute, names=[x.name for x in op.carried])
                body = partial(self._body, op, call, [UNKNOWN])
                try:
                    span = up_to(Value(Type.I64))
                    return repeat(self, span, operands[1:], heading, lambda _, *rest: body(*rest))
                except Unsupported as what:
                    raise Declined(str(what)) from None
        return [UNKNOWN] * len(op.results)

    def _body(
        self,
        op: Op,
        call: Activation,
        first: Sequence[AbstractValue],
        target: Target,
        carried: Sequence[AbstractValue] = (),
    ) -> None:
        self._bodies += 1
        super()._body(op, call, first, target, carried)
