"""A loop that has to run in order, with its kernels on one device and its data staying there.

The region's code runs ahead of the device. It goes from checkpoint to checkpoint, each at the
start of an iteration. A fault or a side exit in iteration k is met as in any loop: what ran since
the last checkpoint is undone, the iterations before k are run again, and CPython gets iteration k.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from liftgpu.errors import DeviceError
from liftgpu.ir.items import Span
from liftgpu.ir.types import UNBOUND
from liftgpu.regions.lifetimes import held_by
from liftgpu.regions.queue import Faulted, Queue, Unsafe
from liftgpu.regions.stepper import Stepper, Values
from liftgpu.regions.steps import SideExit, item_of
from liftgpu.runtime.launch.runner import Progress
from liftgpu.specialise.core.signature import Frame

# Between checkpoints, once there is something to undo. The most that is ever run again.
_ITERATIONS = 32
_FOREVER = 1 << 62


class _State(NamedTuple):
    done: int
    values: Values


class LiveOut(NamedTuple):
    """What tells which arrays can still be read once the loop has ended."""

    live: Container[str]  # the variables that may be read then
    private: Collection[int]  # the ids of the arrays that only variables hold


class Region:
    def __init__(self, stepper: Stepper, names: Sequence[str], queue: Queue, frame: Frame) -> None:
        self._stepper = stepper
        self._names = names
        self._queue = queue
        self._variables = frame.locals
        self._safe = _State(0, stepper.first)

    def run(self, span: Span | None, progress: Progress, live_out: LiveOut) -> None:
        """Run iterations, and then bring the host's arrays and `progress` up to date.

        An accelerator that fails leaves all arrays as they were, and so the loop at its start.
        """
        try:
            try:
                self._advance(span, progress)
            finally:
                self._queue.wait()
        except BaseException as error:
            if isinstance(error, DeviceError) and not self._queue.keeps_results:
                raise
            self._queue.undo()
            self._commit(progress, None)
            if not isinstance(error, Unsafe):
                raise
        else:
            ended = span is not None and not span[self._safe.done :]
            self._commit(progress, live_out if ended else None)

    def _advance(self, span: Span | None, progress: Progress) -> None:
        queue = self._queue
        stop = _FOREVER if span is None else len(span[:_FOREVER])
        careful = 0  # up to here each iteration is waited for, to find the one that faults
        while (state := self._safe).done < stop:
            progress.safepoints.reach(progress.traffic.seconds_in)
            progress.show(progress.settled + state.done)
            single = state.done < careful
            if not single and self._stepper.may_go_native(state.values):
                try:
                    self._run_natively(span, stop)
                except SideExit:
                    return
                continue
            try:
                try:
                    while True:
                        state = self._iterate(state, span)
                        long = queue.undo_log and state.done - self._safe.done >= _ITERATIONS
                        is_native = self._stepper.may_go_native(state.values)
                        if single or long or is_native or state.done == stop or queue.is_full:
                            break
                        if queue.may_go_ahead:
                            queue.go_ahead()
                            break
                except SideExit:
                    stop = state.done
                    if queue.is_mid_iteration:
                        queue.undo()
                        continue
                    queue.abandon_iteration()
                queue.flush(whole=True)
            except Faulted:
                queue.undo()
                careful, stop = state.done + 1, self._safe.done if single else stop
            else:
                queue.checkpoint()
                self._safe = state

    def _run_natively(self, span: Span | None, stop: int) -> None:
        """Such steps leave nothing to undo."""
        done, values = self._safe
        steps, values = self._stepper.run_natively(item_of(span, done), values, stop - done)
        self._safe = _State(done + steps, values)

    def _iterate(self, state: _State, span: Span | None) -> _State:
        item = item_of(span, state.done, self._queue.read)
        values = self._stepper.iterate(item, state.values, self._safe.values)
        self._queue.end_iteration()
        return _State(state.done + 1, values)

    def _commit(self, progress: Progress, live_out: LiveOut | None) -> None:
        done, values = self._safe
        changed = {k: x for k, x in zip(self._names, values, strict=False) if x is not UNBOUND}
        kept = [
            x
            for k, x in {**self._variables, **changed}.items()
            if not live_out or k in live_out.live
        ]
        dead = {*self._stepper.made, *(live_out.private if live_out else ())}
        dead.difference_update(held_by([*kept, *self._stepper.unpublished(values)]))
        self._queue.buffer_table.commit(dead)
        self._stepper.publish(values)
        progress.assigned |= changed
        progress.variables |= changed
        progress.settled += done
