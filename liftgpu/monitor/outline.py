"""The loops and the stack depths of a code object, found without the compiler."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Set
from functools import cached_property
from itertools import pairwise
from types import CodeType
from typing import Any, cast

from liftgpu.frontend.admission import BACKWARD_JUMPS

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_STORES = "STORE_FAST", "STORE_DEREF", "STORE_GLOBAL", "STORE_NAME"
LOADS = "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"
_SHARING = {"STORE_GLOBAL", "STORE_NAME", "STORE_ATTR"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", *_GOTOS}


def names_in(opcode: dis.Instruction) -> tuple[str, ...]:
    """Return the one or two variables that an opcode loads or stores."""
    return opcode.argval if type(opcode.argval) is tuple else (str(opcode.argval),)


class Outline:
    """Opcodes go by the offset at which their `EXTENDED_ARG`s start, as jumps have it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.opcodes: dict[int, dis.Instruction] = {}
        listing, start = dis.Bytecode(code), None
        for opcode in listing:
            start = opcode.offset if start is None else start
            if opcode.opname != "EXTENDED_ARG":
                self.opcodes[start], start = opcode, None
        self._offsets = list(self.opcodes)
        self.predecessors: defaultdict[int, list[int]] = defaultdict(list)
        self.depths: dict[int, int] = {}  # of the stack, before each opcode that can be reached
        self._walk(cast(Any, listing).exception_entries)
        self.loops = self._loops()  # by the target of their jumps back, outer loops first

    def start(self, offset: int) -> int:
        """Return the offset of the opcode that a frame's `f_lasti` is in."""
        return self._offsets[max(bisect_right(self._offsets, offset) - 1, 0)]

    @cached_property
    def entry(self) -> int:
        """The offset of the first opcode that can have a trap."""
        pairs = pairwise(self._offsets)
        return next(after for x, after in pairs if self.opcodes[x].opname == "RESUME")

    def around(self, offset: int) -> list[int]:
        """Return the heads of the loops that an opcode is in, outermost first."""
        return [head for head, body in self.loops.items() if offset in body]

    def body(self, head: int) -> list[dis.Instruction]:
        return [self.opcodes[offset] for offset in sorted(self.loops[head])]

    def _line(self, offset: int) -> int:
        positions = self.opcodes[offset].positions
        return (positions and positions.lineno) or sys.maxsize

    def header(self, head: int) -> list[dis.Instruction]:
        """The opcodes of a loop that are on its first line."""
        line = min(map(self._line, self.loops[head]))
        return [self.opcodes[x] for x in sorted(self.loops[head]) if self._line(x) == line]

    def title(self, head: int) -> tuple[int, str]:
        """The line of a loop, and the variable by which a mark would name it, or else `while`."""
        line = min(map(self._line, self.loops[head]))
        stored = [names_in(x)[0] for x in self.body(head) if x.opname.startswith(_STORES)]
        if self.opcodes[head].opname == "FOR_ITER":
            return line, next(iter(stored), "")
        loads = (x for x in self.header(head) if x.opname.startswith(LOADS))
        return line, next((name for x in loads for name in names_in(x) if name in stored), "while")

    def is_bare(self, body: Set[int]) -> bool:
        """Whether a loop has no loop and no call within it."""
        calls = any(self.opcodes[offset].opname.startswith("CALL") for offset in body)
        return not calls and len(self.loops.keys() & body) < 2

    @cached_property
    def updates_shared(self) -> bool:
        """Whether the code assigns to a global, a nonlocal or an attribute, or updates an item."""
        opcodes = list(self.opcodes.values())
        for before, opcode in pairwise(opcodes):
            if opcode.opname in _SHARING or (opcode.opname, before.opname) == (
                "STORE_SUBSCR",
                "SWAP",
            ):
                return True
        return any(x.opname == "STORE_DEREF" and x.argval in self.code.co_freevars for x in opcodes)

    def may_end_early(self, head: int) -> bool:
        """Whether its body has a way out that does not at once raise."""
        body, (line, _) = self.loops[head], self.title(head)
        for offset, sources in self.predecessors.items():
            if offset not in body and any(x in body and self._line(x) != line for x in sources):
                onward = self._offsets[bisect_right(self._offsets, offset) - 1 :]
                names = (self.opcodes[x].opname for x in onward)
                if next((x for x in names if x in _ENDS), "") != "RAISE_VARARGS":
                    return True
        return False

    def _walk(self, handlers: list[Any]) -> None:
        following = dict(pairwise(self._offsets))
        pending = [(0, 0), *((x.target, x.depth + 1 + x.lasti) for x in handlers)]
        while pending:
            offset, depth = pending.pop()
            if offset in self.depths:
                continue
            self.depths[offset], opcode = depth, self.opcodes[offset]
            ways = [(opcode.argval, True)] if opcode.opcode in _JUMPS else []
            if opcode.opname not in _ENDS and offset in following:
                ways.append((following[offset], False))
            for target, jump in ways:
                effect = dis.stack_effect(opcode.opcode, opcode.arg, jump=jump)
                if opcode.opname == "RETURN_GENERATOR":  # what its first resumption pushes
                    effect = 1
                self.predecessors[target].append(offset)
                pending.append((target, depth + effect))

    def _loops(self) -> dict[int, frozenset[int]]:
        """A `while` whose test is copied may be found twice, which does no harm."""
        loops = {}
        for head, sources in sorted(self.predecessors.items()):
            pending = [x for x in sources if self.opcodes[x].opcode in BACKWARD_JUMPS and x >= head]
            body = {head} if pending else set()
            while pending:
                if (offset := pending.pop()) not in body and offset > head:
                    body.add(offset)
                    pending += self.predecessors.get(offset, ())
            if body:
                loops[head] = frozenset(body)
        return loops
