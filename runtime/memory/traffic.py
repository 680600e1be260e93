"""Counts of the bytes that cross between the host and devices, for reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from liftgpu.clock import perf_counter
from liftgpu.runtime.devices.device import Accelerator, Device


@dataclass
class Share:
    """What one device or worker of several has done."""

    device: str
    iterations: int = 0
    kernel_seconds: float = 0.0
    bytes_to_device: int = 0
    bytes_from_device: int = 0


@dataclass
class Traffic:
    to_device: int = 0
    from_device: int = 0
    seconds_in: float = 0.0
    seconds_out: float = 0.0
    shares: dict[str, Share] = field(default_factory=dict)
    members: Mapping[Device, str] = field(default_factory=dict)  # whose copies count in `shares`

    def count(self, device: Device, start: float, sent: int = 0, returned: int = 0) -> None:
        """Count a copy that began at `start` and has just ended."""
        if sent:
            self.seconds_in += perf_counter() - start
        else:
            self.seconds_out += perf_counter() - start
        if isinstance(device, Accelerator):
            self.to_device += sent
            self.from_device += returned
            if name := self.members.get(device):
                self.credit(name, name, 0, 0.0, Traffic(sent, returned))

    def clear(self) -> None:
        vars(self).update(vars(Traffic()))

    def add_beside(self, others: Sequence[Traffic]) -> None:
        """Add copies that were made at the same time as each other."""
        self.to_device += sum(x.to_device for x in others)
        self.from_device += sum(x.from_device for x in others)
        self.seconds_in += max((x.seconds_in for x in others), default=0.0)
        self.seconds_out += max((x.seconds_out for x in others), default=0.0)

    def credit(self, name: str, device: str, iterations: int, seconds: float, own: Traffic) -> None:
        share = self.shares.setdefault(name, Share(device))
        share.device = device
        share.iterations += iterations
        share.kernel_seconds += seconds
        share.bytes_to_device += own.to_device
        share.bytes_from_device += own.from_device

    def add_shares(self, other: Traffic) -> None:
        for name, x in other.shares.items():
            moved = Traffic(x.bytes_to_device, x.bytes_from_device)
            self.credit(name, x.device, x.iterations, x.kernel_seconds, moved)
