"""The loops and the stack depths of a code object, found without the compiler."""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections import defaultdict
from types import CodeType
from typing import Any, cast

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_BACKWARD = {code for name, code in dis.opmap.items() if "BACKWARD" in name and code < 256}
_BACKWARD.discard(dis.opmap.get("JUMP_BACKWARD_NO_INTERRUPT", -1))
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", *_GOTOS}


def has_loops(code: CodeType) -> bool:
    return not _BACKWARD.isdisjoint(code.co_code[::2])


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
        """Of the opcode that a frame's `f_lasti` is in."""
        return self._offsets[max(bisect_right(self._offsets, offset) - 1, 0)]

    def title(self, head: int) -> tuple[int, str]:
        """The line of a loop, and its variable or else `while`."""
        body = [self.opcodes[offset] for offset in sorted(self.loops[head])]
        lines = [x.positions.lineno for x in body if x.positions and x.positions.lineno]
        stored = (x.argval for x in body if x.opname.startswith("STORE_"))
        name = next(stored, "") if body[0].opname == "FOR_ITER" else "while"
        return min(lines, default=0), name[0] if type(name) is tuple else str(name)

    def may_end_early(self, head: int) -> bool:
        """Whether its body has a way out that does not at once raise."""
        body = self.loops[head]
        for offset, sources in self.predecessors.items():
            if offset not in body and any(x in body and x != head for x in sources):
                onward = self._offsets[bisect_right(self._offsets, offset) - 1 :]
                names = (self.opcodes[x].opname for x in onward)
                if next((x for x in names if x in _ENDS), "") != "RAISE_VARARGS":
                    return True
        return False

    def _walk(self, handlers: list[Any]) -> None:
        following = dict(zip(self._offsets, self._offsets[1:], strict=False))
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
            pending = [x for x in sources if self.opcodes[x].opcode in _BACKWARD and x >= head]
            body = {head} if pending else set()
            while pending:
                if (offset := pending.pop()) not in body and offset > head:
                    body.add(offset)
                    pending += self.predecessors.get(offset, ())
            if body:
                loops[head] = frozenset(body)
        return loops
