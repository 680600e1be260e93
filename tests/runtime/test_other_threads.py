"""Looking at other threads, which may switch the garbage collector at any moment."""

import gc
import itertools
import sys
import threading

import pytest

from liftgpu.runtime.support.other_threads import innermost_frames

pytestmark = pytest.mark.bytecode


def look_while(switch, event):
    """Return whether the look lasted until this trace event, at which `switch` is called."""
    events, tracer = itertools.count(), sys.gettrace()

    def trace(frame, *_):
        frame.f_trace_opcodes = True
        if next(events) == event:
            switch()
        return trace

    sys.settrace(trace)
    try:
        frames = innermost_frames()
    finally:
        sys.settrace(tracer)
    assert threading.get_ident() in frames
    return next(events) > event


@pytest.mark.parametrize(("before", "switch"), [(gc.enable, gc.disable), (gc.disable, gc.enable)])
def test_a_look_never_undoes_a_switch_of_the_collector(before, switch):
    try:
        for event in itertools.count():
            before()
            if not look_while(switch, event):
                break
            assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
    assert event > 2
