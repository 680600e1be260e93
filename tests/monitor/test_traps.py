"""Asking the main thread to trace itself, which is how CPython 3.11 gets its traps."""

import sys
import textwrap

import pytest

from tests.support.harness import python

pytestmark = [
    pytest.mark.bytecode,
    pytest.mark.skipif(sys.version_info >= (3, 12), reason="`sys.monitoring` sets the traps"),
]


def test_a_request_that_comes_while_the_last_is_being_taken_does_not_hang():
    source = """
        import faulthandler, threading
        from liftgpu.monitor.traps import Tracing

        faulthandler.dump_traceback_later(30, exit=True)

        class Catcher:
            code = compile("", "", "exec")

        class Overtaken(Tracing):
            requests = 0

            def _begin(self, events):
                super()._begin(events)
                self.requests += 1
                if self.requests == 1:
                    ask()

        def ask():
            thread = threading.Thread(target=traps.set, args=[catcher])
            thread.start()
            thread.join()

        traps, catcher = Overtaken(), Catcher()
        for wanted in (1, 2):
            while traps.requests < wanted:
                ask()
        traps.close()
        print("taken")
    """
    assert python("-c", textwrap.dedent(source)).stdout == "taken\n"
