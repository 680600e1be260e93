"""Whether another thread may draw from a generator, or take from a queue, while a kernel does.

Both would then get the same items, since a kernel takes no lock and may work on a copy.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from types import FrameType

from liftgpu.packing.read_set import volatile
from liftgpu.runtime.support.other_threads import has_other_threads, innermost_frames, own_threads
from liftgpu.specialise.libraries import is_installed

_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


@volatile
def read_has_rivals(_: object, __: None) -> str:
    """Answer in text, so that the answer is a part of the signature.

    The threads of a notebook or of a progress bar are no rivals. One that runs the user's code is,
    and so is a pool's worker, which may be handed some at any time.
    """
    if not has_other_threads():
        return ""
    exempt = {threading.get_ident(), *own_threads()}
    others = (frame for thread, frame in innermost_frames().items() if thread not in exempt)
    is_rival = any(_may_interfere(frame) for innermost in others for frame in _stack(innermost))
    return "rivals" if is_rival else ""


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _may_interfere(frame: FrameType) -> bool:
    return not is_installed(frame.f_code) or frame.f_globals.get("__name__") in _POOLS
