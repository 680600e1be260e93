"""Array statements under `liftgpu run`, which are taken over in code that stays as it is."""

import pytest

from tests.support.scripts import alike, lifted

pytestmark = pytest.mark.bytecode


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(loops):
    return {(x["function"], x["line"]) for x in loops if x["launches"] and not x["variable"]}


def test_statements_in_every_kind_of_place():
    source = """\
        import contextlib, sys, weakref
        import numpy as np
        import liftgpu

        def energy(u):
            return u * u + 1

        def is_large(u):
            return bool((u * u + 1).max() > 2)

        def with_a_callback(u, callback):
            v = u * u + 1
            callback(v[1])
            return v * v + 1

        def total(n):
            found = 0
            for i in range(n):
                found += i * i
            return found

        @liftgpu.parallel_loop
        def decorated(u):
            return u + 1

        def within_handlers(u):
            with contextlib.suppress(KeyError):
                try:
                    w = u * u + 1
                    print(w[1], sorted(locals()))
                    late = 1
                finally:
                    pass
            return u * u + np.ones(3)

        def lets_go(u):
            u = u + 1
            old = weakref.ref(u)
            u = u * u + 1
            print(old() is None, u[1])

        u = np.linspace(0, 2, 100_000)
        lets_go(u)
        print(energy(u)[7], is_large(u) is True, with_a_callback(u, print)[7])
        for step in range(2):
            u = u * u + 1
            print(step, u[1])
        found = total(10_000)
        v = decorated(u)
        print(found, decorated.last_report is None, sys.getrefcount(energy(u)))
        within_handlers(u)
    """
    loops = alike(source, device="cpu")
    assert compiled(loops) >= {
        ("energy", 6),
        ("is_large", 9),
        ("with_a_callback", 12),
        ("with_a_callback", 14),
        ("within_handlers", 29),
        ("lets_go", 39),
        ("<module>", 46),
    }
    assert [x["device"] for x in loops if x["function"] == "total"] == ["cpu"]


@pytest.mark.parametrize("statement", ["u = step(u)", "u = u * u / 3 + (u / 7 - u * u / 9) + 0.1"])
def test_auto_takes_over_statements_between_calls_that_it_lacks(statement):
    source = f"""\
        import sys, time
        import numpy as np

        def step(u):
            return u * u / 3 + (u / 7 - u * u / 9) + 0.1

        u, end = np.linspace(0, 1, 5_000_000), time.monotonic() + 40
        while time.monotonic() < end:
            {statement}
            print(end="")
            if "liftgpu.entry.call" in sys.modules:
                (watch,) = sys.modules["liftgpu.monitor.watcher"].watcher.programs
                if watch.summary().startswith("liftgpu: Compiling"):
                    break
    """
    done, loops = lifted(source)
    assert (done.returncode, done.stderr) == (0, "")
    assert compiled(loops) & {("step", 5), ("<module>", 9)}, loops


def test_reading_single_items_of_a_large_array_loads_no_compiler_for_segments():
    source = """\
        import sys, time
        import numpy as np

        def spin(grid, k):
            return grid[k % 300, 0] * 2

        grid, seen, end = np.ones((300, 300)), {}, time.process_time() + 0.8
        while time.process_time() < end:
            seen[repr(spin(grid, len(seen)))] = 1
        print("liftgpu.entry.call" in sys.modules)
    """
    assert lifted(source)[0].stdout == "False\n"
