"""What the name of a device stands for, where that may be several devices or a cluster."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from liftgpu.errors import DeviceError
from liftgpu.runtime import registry
from liftgpu.runtime.decision import DASK
from liftgpu.runtime.ensemble import Target
from liftgpu.runtime.split import Split


def find(name: str) -> Target:
    """Raises `DeviceError` with the remedy if it is missing."""
    if name == DASK:
        from liftgpu.runtime.cluster import client

        return client.find()
    if "+" in name:
        members = {member: registry.find(member) for member in name.split("+")}
        if flaw := next(filter(None, (device.flaw for device in members.values())), None):
            raise DeviceError(str(flaw))
        return Split(members)
    return registry.find(name)


def splits(without: Collection[str]) -> Iterator[Split]:
    """Those that `auto` considers: all the GPUs of one started driver, alone and with `cpu`.

    Two drivers may list the same card, and an OpenCL device that is no GPU has `cpu`'s cores.
    """
    known = {name: x for name, x in registry.candidates().items() if x and name not in without}
    for backend in ("cuda", "opencl"):
        if gpus := {n: x for n, x in known.items() if x.is_gpu and n.partition(":")[0] == backend}:
            teams = [gpus, gpus | {"cpu": known["cpu"]} if "cpu" in known else {}]
            yield from (
                x for x in map(Split, teams) if len(x.members) > 1 and x.name not in without
            )
            return
