"""Arrays that share memory although their addresses differ, because they map the same file.

Shared memory is a file too. Linux lists in `/proc/self/maps` the device, inode and offset behind
each address, which also holds for links and for deleted files. Reading the list is slow, so it is
read only where two arrays borrow memory from different objects, and the answers are cached.
"""

from __future__ import annotations

import array
import functools
import mmap
import re
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

MAPS = "/proc/self/maps"
# The addresses, `s` for shared or `p` for private, the offset, and the device with the inode.
# Memory that belongs to no file has the device 00:00.
_FILE_MAPPING = re.compile(rb"^(\w+)-(\w+) ...(.) (\w+) (?!00:00 )(\S+ \d+)", re.MULTILINE)

# Deciding overlap exactly is NP-complete. Usual views take a handful of steps.
_MAX_WORK: Any = 10_000  # some versions of NumPy declare a narrower type than they take


class Address:
    """Describes memory to `np.asarray`, which makes an array on it and keeps the `owner` alive.

    The memory must be the process's own or a device's, since it is never looked up as a mapping.
    """

    def __init__(self, interface: dict[str, Any], owner: object = None) -> None:
        self.__array_interface__ = interface
        self.owner = owner


class ObjectMemory(Address):
    """Memory within a Python object, which no other process or device can reach."""


_NEVER_MAPPED = (bytes, bytearray, array.array, Address)
_STRIDED_VIEW: Any = type(as_strided(np.empty(1)).base)


class Mapping(NamedTuple):
    """A range of addresses that stands for a part of a file."""

    start: int
    stop: int
    file: bytes  # its device and inode
    shift: int  # added to an address, it gives the offset in the file
    is_shared: bool  # writes reach the file, where a private mapping would copy the page


def share_addresses(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two arrays may have an element at the same address."""
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def lender_of(view: NDArray[Any]) -> object | None:
    """The object whose memory the array borrows, or None if that is sure not to be a mapping.

    That is an `mmap` if there is one. Other objects may exchange their memory, so for those it is
    the array that was made directly on them.
    """
    holder: Any = view
    while True:
        if isinstance(holder, np.ndarray):
            if holder.flags.owndata:
                return None
            view, holder = holder, holder.base
        elif type(holder) is _STRIDED_VIEW:
            holder = holder.base
        elif type(holder) is memoryview:
            holder = _exporter(holder)
        elif isinstance(holder, _NEVER_MAPPED):
            return None
        else:
            return holder if isinstance(holder, mmap.mmap) else view


def _exporter(view: memoryview) -> object | None:
    try:
        return view.obj
    except ValueError:  # it has been released
        return None


# By the id of a lender: its addresses when it was looked up, and the mappings there.
_cache: dict[int, tuple[int, int, list[Mapping]]] = {}


class AddressSpace:
    """Looks up the mappings behind arrays. It reads the system's list once at most."""

    @functools.cached_property
    def _listed(self) -> list[Mapping] | None:
        try:
            with open(MAPS, "rb") as listing:
                lines = _FILE_MAPPING.findall(listing.read())
        except OSError:
            return None
        mappings = []
        for first, last, mode, offset, file in lines:
            start, stop = int(first, 16), int(last, 16)
            mappings.append(Mapping(start, stop, file, int(offset, 16) - start, mode == b"s"))
        return mappings or None  # the interpreter itself is a mapped file

    def mappings(self, view: NDArray[Any]) -> list[Mapping] | None:
        """The mappings of files in which the array lies, or None if the system cannot tell."""
        lender = lender_of(view)
        if lender is None or not view.size:
            return []
        low, high = byte_bounds(view)
        start, stop, known = _cache.get(id(lender), (0, 0, []))
        if not start <= low < high <= stop:  # an `mmap` may also have moved, by being resized
            if self._listed is None:
                return None
            start, stop = _bounds_of(lender)
            start, stop = min(start, low), max(stop, high)
            known = [x for x in self._listed if x.start < stop and start < x.stop]
            if id(lender) not in _cache:
                weakref.finalize(lender, _cache.pop, id(lender), None).atexit = False
            _cache[id(lender)] = start, stop, known
        return [x for x in known if x.start < high and low < x.stop]


def _bounds_of(lender: Any) -> tuple[int, int]:
    return byte_bounds(np.frombuffer(lender, np.uint8) if isinstance(lender, mmap.mmap) else lender)


def find_alias(
    written: Sequence[NDArray[Any]], touched: Sequence[NDArray[Any]]
) -> tuple[int, int] | None:
    """The positions of a written array and a touched one that may be the same bytes of a file.

    Arrays with one lender are compared by address, and not here. If the system cannot tell where
    two lenders have their memory, their arrays are taken to overlap.
    """
    writers = _borrowers(written)
    others = _borrowers(touched) if writers else {}
    if len({*writers.values(), *others.values()}) < 2:
        return None
    space = AddressSpace()
    ours = {k: space.mappings(written[k]) for k in writers}
    theirs = {k: space.mappings(touched[k]) for k in others}
    if None in (*ours.values(), *theirs.values()):
        return next(((k, j) for k in writers for j in others if writers[k] != others[j]), None)
    # The touched arrays by file, and then by mapping, since one mapping may have thousands.
    users = defaultdict[bytes, dict[int, list[int]]](dict)
    for position, mappings in theirs.items():
        for mapping in mappings or ():
            users[mapping.file].setdefault(mapping.shift, []).append(position)
    for writer, mappings in ours.items():
        for mapping in (x for x in mappings or () if x.is_shared):
            for shift, positions in users[mapping.file].items():
                distance = shift - mapping.shift
                for position in positions if distance else ():
                    if _meets(written[writer], touched[position], distance):
                        return writer, position
    return None


def _borrowers(views: Sequence[NDArray[Any]]) -> dict[int, int]:
    """Map the position of each array that may be mapped to the id of its lender."""
    lenders = enumerate(map(lender_of, views))
    return {k: id(lender) for k, lender in lenders if lender is not None and views[k].size}


def _meets(fixed: NDArray[Any], moved: NDArray[Any], distance: int) -> bool:
    """Whether the arrays would share an address if the second lay `distance` bytes further on."""
    (start, stop), (low, high) = byte_bounds(fixed), byte_bounds(moved)
    if high + distance <= start or stop <= low + distance:
        return False
    interface = dict(moved.__array_interface__)
    interface["data"] = interface["data"][0] + distance, True
    return share_addresses(fixed, np.asarray(Address(interface)))
