"""How deep a recursion may go in a kernel: never to where CPython might raise `RecursionError`."""

from __future__ import annotations

import re
import sys
from typing import Any, NamedTuple

from liftgpu.ir.builder import Builder
from liftgpu.ir.core import Value, integer

# Frames that are kept free for inlined helpers, and for the libraries that those call.
_RESERVE = 64
# What a call through C counts at most towards the recursion limit, besides its own frame.
_FRAMES_IN_C = 3
# Since 3.12 such calls also have a limit of their own, which in some builds allows under 200.
_MOST_THROUGH_C = 100


class Nesting(NamedTuple):
    """A chain of calls to helpers."""

    calls: int = 0
    through_c: int = 0  # those that a built-in makes, as `sum` does to a generator

    def deeper(self, is_direct: bool) -> Nesting:
        return Nesting(self.calls + 1, self.through_c + (not is_direct))

    def since(self, start: Nesting) -> Nesting:
        return Nesting(self.calls - start.calls, self.through_c - start.through_c)

    def covering(self, other: Nesting) -> Nesting:
        return Nesting(*map(max, self, other))

    @property
    def frames(self) -> int:
        """The most that it counts towards the recursion limit."""
        return self.calls + _FRAMES_IN_C * self.through_c

    def repeats(self, builder: Builder, headroom: Value) -> Value:
        """Return how many such chains fit in so many frames."""
        count = builder.apply("floordiv", headroom, integer(self.frames))
        if self.through_c:
            return builder.apply("min", count, integer(_MOST_THROUGH_C // self.through_c))
        return count


def read_headroom(_: Any, __: None) -> int:
    """Return the frames that a recursion may use. The loop's own frame is below the caller's."""
    return max(sys.getrecursionlimit() - _present_depth() - _RESERVE, 0)


def _present_depth() -> int:
    """Ask the interpreter, since on 3.11 it also counts calls in C, which have no frame.

    It tells the depth only when it refuses a limit that is too low, as 1 always is.
    """
    try:
        sys.setrecursionlimit(1)
    except RecursionError as refusal:
        if found := re.search(r"at the recursion depth (\d+)", str(refusal)):
            return int(found[1])
    return sys.getrecursionlimit()
