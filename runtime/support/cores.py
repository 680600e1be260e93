"""How many threads this process can keep busy."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from liftgpu.errors import DeviceError

# By type of file system, the files that give a quota and then its period, in microseconds.
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (/\S*) .*? - (cgroup2?) \S* (\S+)$", re.MULTILINE)
_MEMBERSHIP = re.compile(r"^\d+:([^:\n]*):(/.*)$", re.MULTILINE)


def thread_count() -> int:
    if chosen := os.environ.get("LIFTGPU_NUM_THREADS"):
        if not chosen.isdecimal() or not 0 < int(chosen) <= 4096:
            raise DeviceError(
                f"LIFTGPU_NUM_THREADS is {chosen!r}. Set it to a number from 1 to 4096."
            )
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (cores, quota())), default=1)


@functools.cache
def quota(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on this process, in whole cores, or None if it has none.

    A container sees all of its host's cores. Threads beyond its quota use the quota up early in
    each period, and then all of them are stopped for the rest of it.
    """
    limits = (_limit(folder, _QUOTA_FILES[kind]) for kind, folder in _groups(root))
    return min(filter(None, limits), default=None)


def _groups(root: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the process's control groups and of their ancestors, with their types."""
    own = {}
    for controllers, path in _MEMBERSHIP.findall(_read(root / "proc/self/cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for top, point, kind, options in _MOUNT.findall(_read(root / "proc/self/mountinfo")):
        if kind in own and (kind == "cgroup2" or "cpu" in options.split(",")):
            below = _below(own[kind], _unescape(top))
            for group in (below, *below.parents):
                yield kind, root / _unescape(point).lstrip("/") / group


def _below(group: PurePosixPath, top: str) -> PurePosixPath:
    """A group's place in a mount of the subtree `top`, or the mount itself if it lies outside."""
    inside = group.is_relative_to(top) and ".." not in group.relative_to(top).parts
    return group.relative_to(top) if inside else PurePosixPath()


def _limit(folder: Path, files: list[str]) -> int | None:
    try:
        allowed, period = (int(word) for name in files for word in _read(folder / name).split())
    except ValueError:  # as for "max", which is how version 2 says that there is none
        return None
    return -(-allowed // period) if allowed > 0 and period > 0 else None


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
