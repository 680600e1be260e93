"""The checkpoint of memory that kernels change where it lies: a buffer's, or the host's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftgpu.runtime.devices import transfer
from liftgpu.runtime.devices.device import Device
from liftgpu.runtime.memory.buffer import Buffer, Replica
from liftgpu.runtime.memory.sharing import owner_of
from liftgpu.runtime.support.addresses import address_of
from liftgpu.runtime.support.intervals import Intervals
from liftgpu.runtime.support.pool import Lease

_POOLED_BYTES = 1 << 17  # and more. Fresh memory of this size has to be faulted in page by page.
_EMPTY = Intervals()


class UndoLog:
    """Save memory before it is written, and end with `commit` or `rollback`. Then use it again."""

    __slots__ = ("_exempt", "_leases", "_overwritten", "_restores", "_states")

    def __init__(self) -> None:
        # The valid and the dirty bytes of each replica at the checkpoint.
        self._states: dict[Buffer, dict[Replica, tuple[Intervals, Intervals]]] = {}
        self._overwritten: dict[object, Intervals] = {}  # by replica, or by view of the host's
        self._restores: list[Callable[[], None]] = []
        self._leases: list[tuple[Device, Lease]] = []
        self._exempt: frozenset[int] = frozenset()  # the ids of arrays that need no saving

    def __bool__(self) -> bool:
        return bool(self._states or self._restores)

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._states

    def exempt(self, owner: NDArray[Any]) -> None:
        """Save nothing of an array whose contents at the checkpoint did not matter."""
        if id(owner) not in self._exempt:
            self._exempt |= {id(owner)}

    def save_view(self, cpu: Device, view: NDArray[Any]) -> None:
        """Save elements of one of the host's arrays."""
        if view.nbytes < _POOLED_BYTES:
            self._restores.append(partial(np.copyto, view, view.copy()))
        else:
            saved = np.ndarray(view.shape, view.dtype, self._lease(cpu, view.nbytes).buffer)
            transfer.copy(saved, view)
            self._restores.append(partial(transfer.copy, view, saved))

    def save_rows(self, cpu: Device, host: NDArray[Any], rows: slice) -> None:
        """Save those of these rows that have not been saved since the checkpoint."""
        if self._exempt and id(owner_of(host)) in self._exempt:
            return
        view = address_of(host), host.shape, host.strides, host.itemsize
        for new in self._overwrite(view, range(rows.start, rows.stop)):
            self.save_view(cpu, host[new.start : new.stop])

    def save(self, buffer: Buffer, device: Device, span: range, copy: bool = True) -> None:
        """Save bytes of a replica. Only dirty ones are copied, since the rest can be sent again.

        Without `copy`, a rollback leaves the dirty ones as it finds them.
        """
        if self._exempt and id(owner_of(buffer.host)) in self._exempt:
            return
        if buffer not in self._states:
            self._states[buffer] = {x: (x.valid, x.dirty) for x in buffer.replicas.values()}
        replica = buffer.replicas.get(device)
        if replica not in self._states[buffer]:
            return
        _, dirty = self._states[buffer][replica]
        for new in self._overwrite(replica, span):
            for part in dirty.within(new) if copy else ():
                with device.active():
                    self.copy(replica, part)

    def copy(self, replica: Replica, span: range, spare: Lease | None = None) -> None:
        """Save bytes that are dirty, in the `spare` if they fit. The device must be active."""
        saved = (
            spare if spare and spare.size >= len(span) else self._lease(replica.device, len(span))
        )
        at = span.start - replica.window.start
        replica.device.copy(saved.buffer, 0, replica.lease.buffer, at, len(span))
        self._restores.append(partial(replica.restore, span, saved))

    def _overwrite(self, key: object, span: range) -> Intervals:
        """Note the span, and return the parts of it that are new."""
        if not (known := self._overwritten.get(key)):
            whole = self._overwritten[key] = Intervals(span)
            return whole
        self._overwritten[key] = known | [span]
        return known.gaps(span)

    def _lease(self, device: Device, size: int) -> Lease:
        self._leases.append((device, lease := device.pool.take(size)))
        return lease

    def rollback(self) -> None:
        try:
            for buffer, states in self._states.items():  # first, as this needs no working device
                for replica in buffer.replicas.values():
                    valid, dirty = states.get(replica, (_EMPTY, _EMPTY))
                    intact = valid - self._overwritten.get(replica, _EMPTY)
                    buffer.set_state(replica, intact | dirty, dirty)
            for restore in reversed(self._restores):
                restore()
        finally:
            self.commit()

    def commit(self) -> None:
        self._states, self._overwritten, self._restores = {}, {}, []
        self._exempt = frozenset()
        while self._leases:
            device, lease = self._leases.pop()
            with device.active():
                device.pool.give(lease)
