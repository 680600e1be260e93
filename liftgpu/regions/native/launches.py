"""A job as a tape launches it: with new scalars each time, and with its outputs merged in C."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from liftgpu.analysis.ranges.leeway import ANY
from liftgpu.ir.kernel import UNCHANGED, LastPrivate, Output, Reduction
from liftgpu.ir.program import Offload
from liftgpu.ir.types import KINDS, NUMBERS, Scalar
from liftgpu.regions.native.tape import Code, Guard, Instruction, Words, word_of
from liftgpu.runtime.devices.cpu import LAUNCH_HEADER, Cpu
from liftgpu.runtime.launch.chunks import is_one_chunk
from liftgpu.runtime.launch.geometry import geometries
from liftgpu.runtime.launch.launch_list import LaunchList, Status, layout_of
from liftgpu.runtime.memory.in_place import InPlace
from liftgpu.runtime.memory.job import Job, words_of
from liftgpu.runtime.memory.traffic import Traffic

_MOST_WIDENED = 4 << 20  # bytes that a checkpoint may have to save besides those that are written
_SUMS = {
    float: Code.SUM_REALS,
    np.float64: Code.SUM_REALS,
    int: Code.SUM_INTS,
    np.int64: Code.SUM_WRAPPING,
}

_Column = tuple[int, int, int]  # the address of an output's first cell, and the shape of all cells


class Unrecordable(Exception):
    """Only the Python executor can run this step."""


def suits_a_tape(job: Job) -> bool:
    """Whether it needs no attending, and has outputs that a tape can merge."""
    if (plan := job.plan).polls or plan.endless or any(job.buffers):
        return False
    outputs = [output for needs in plan.needs for output in needs.outputs]
    is_one_each = len({x.variable for x in outputs}) == len(outputs)
    return is_one_each and all(map(_can_merge, outputs))


def _can_merge(output: Output) -> bool:
    if isinstance(output, LastPrivate):
        return not output.item
    return output.operator == "add" and output.kind in _SUMS


class Operand(NamedTuple):
    """A number among those of an event, that is one of the kernel's scalars."""

    position: int
    value: Scalar
    is_moving: bool  # it may differ the next time


class TapedLaunch:
    def __init__(self, job: Job, operands: Mapping[int, Operand], device: Cpu) -> None:
        """The `operands` go by their places among the job's scalars."""
        if not (suits_a_tape(job) and is_one_chunk(job, device)):
            raise Unrecordable
        self._operands = operands
        self._moving = frozenset(place for place, x in operands.items() if x.is_moving)
        if job.plan.has_moving_rows(self._moving):
            job = job.widened(_MOST_WIDENED, most_planes=_MOST_WIDENED)
        self.job = job
        stages = list(geometries(job, device, 0, job.count))
        self.status = Status(device, stages[-1].cells.stop, job.plan.can_fault)
        self._list = LaunchList(device, job.programs(device), stages, layout_of(job), self.status)
        memory = InPlace(device, Traffic())
        arrays = (x for part in job.whole for x in memory.arguments(part))
        self._launches = list(map(Words, self._list.bind([*job.sizes.words, *arrays])))
        self.runs = Words(len(self._launches))  # of each of those
        self._last = Words(4)

    def guards(self) -> Iterator[Guard]:
        sizes, scalars = self.job.sizes, list(self.job.sizes.scalars)
        for place, operand in self._operands.items():
            scalars[place] = operand.value
        leeway = sizes.plan.leeway(self._moving, with_rows=not sizes.is_widened)
        for place in self._moving:
            position, words = self._operands[place].position, leeway.of(place, scalars)
            if words != ANY:
                yield Guard(position, words) if words else Guard.exactly(position, scalars[place])

    def queueing(self, words: Words) -> Iterator[Instruction]:
        """`words` has the operands."""
        sizes = self.job.sizes
        for buffer, size in self._list.zeroed:
            yield Instruction(Code.CLEAR, buffer.ctypes.data, first=size)
        for number, launch in enumerate(self._launches):
            at = LAUNCH_HEADER
            for place in sizes.plan.interface.scalars:
                if operand := self._operands.get(place):
                    yield Instruction(Code.COPY, launch.at(at), words.at(operand.position))
                at += len(words_of(sizes.scalars[place]))
            yield Instruction(Code.QUEUE, self.runs.at(number), launch.at(0), self.status.pointer)

    def merging(
        self, loop: Offload, before: Sequence[Any], results: Sequence[Scalar], words: Words
    ) -> Iterator[Instruction]:
        """Give an inner loop's results. It has once made these `results` of those `before`."""
        slots = {x: words.at(len(before) + 2 * k) for k, x in enumerate(loop.outcomes)}
        came = {x for x, flag in zip(loop.outcomes, results[::2], strict=True) if flag}
        for outputs, cells in self._list.outputs:
            for k, output in enumerate(outputs):
                column = cells[:, k].ctypes.data, len(cells), cells.shape[1]
                own = {kind: at for (name, kind), at in slots.items() if name == output.variable}
                if isinstance(output, LastPrivate):
                    yield from (
                        self._last_value(column, own) if output.variable in loop.carried else ()
                    )
                elif output.variable in loop.carried:
                    position = loop.given.index(output.variable)
                    kinds = [kind for name, kind in came if name == output.variable]
                    yield from _sum(
                        output, column, own, kinds, before[position], words.at(position)
                    )

    def _last_value(self, column: _Column, slots: Mapping[type, int]) -> Iterator[Instruction]:
        last, spare = self._last.at(0), self._last.at(2)
        yield Instruction(Code.LAST, last, *column)
        for kind, at in slots.items():
            yield Instruction(Code.PICK, at, last, KINDS.index(kind))
        yield Instruction(Code.PICK, spare, last, UNCHANGED)
        yield Instruction(Code.WITHIN, last, 0, -1, -1)

    def close(self) -> None:
        self._list.close()


def _sum(
    output: Reduction,
    column: _Column,
    slots: Mapping[type, int],
    kinds: Sequence[type],
    start: Any,
    start_at: int,
) -> Iterator[Instruction]:
    """The sum has the class that it had, if it had any terms then."""
    kinds = kinds or [kind for kind in slots if kind is type(start) is output.kind]
    if not (kinds and {type(start), *kinds} <= _SUMS.keys()):
        raise Unrecordable
    at, code = slots[kinds[0]], _SUMS[output.kind]
    if (code is Code.SUM_REALS) != NUMBERS[kinds[0]].is_float:
        raise Unrecordable
    if code is Code.SUM_REALS and not isinstance(start, float):
        yield Instruction(Code.WITHIN, start_at, 0, int(start), int(start))
        yield Instruction(Code.SET, at + 8, first=word_of(float(start)))
    else:
        yield Instruction(Code.COPY, at + 8, start_at)
    yield Instruction(code, at, *column)
