"""The state of one call while the specialiser walks its function."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType

from liftgpu.errors import Obstacle, UnsupportedUse
from liftgpu.ir.core import Label, Op, Position, Value
from liftgpu.specialise.core import abstract
from liftgpu.specialise.core.abstract import AbstractValue
from liftgpu.specialise.core.paths import Target
from liftgpu.specialise.core.signature import FRAME
from liftgpu.specialise.recursion.depth import Nesting


@dataclass(eq=False)
class Activation:
    """One activation: of the decorated function, or of a helper that is being inlined."""

    source: int = FRAME  # where its globals are
    origin: Hashable = None
    callers: tuple[CodeType, ...] = ()
    position: Position | None = None  # for a function of a library, the call's
    # For installed code: the function through which the user's code has entered it, and where.
    entry: tuple[str, Position] | None = None
    nesting: Nesting = field(default_factory=Nesting)
    semantics: abstract.Semantics | None = None
    op: Op | None = None  # that it has come to
    returns: Target | None = None
    consume: Callable[[AbstractValue], None] | None = None  # of a generator
    cells: dict[str, Hashable] = field(default_factory=dict)  # those that are other calls' own
    objects: dict[Value, AbstractValue] = field(default_factory=dict)
    stack: set[Value] = field(default_factory=set)  # the results that have yet to be used
    targets: dict[Label, Target] = field(default_factory=dict)

    def cell(self, name: str) -> Hashable:
        return self.cells.get(name, (self, name))

    @property
    def is_borrowed(self) -> bool:
        """Whether it runs code that the user did not write."""
        return bool(self.position or self.entry)

    def blame(self, obstacle: Obstacle) -> Obstacle:
        """What stands in the way within installed code is the user's call to it."""
        if not self.entry:
            return obstacle
        name, position = self.entry
        return UnsupportedUse(f"a call to `{name}`", str(position), obstacle.reason.remedy)
