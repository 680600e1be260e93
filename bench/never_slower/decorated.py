"""The process that times a program with and without a bare decorator on all its functions.

Its arguments are the program's file, the number of warm calls, and a file for what it finds. It
loads the program twice, so that plain and decorated calls can take turns under the same load.
"""

from __future__ import annotations

import gc
import inspect
import pickle
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

Call = tuple[float, Any]  # its seconds and its result


def load(path: Path, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    exec(compile(path.read_text("utf-8"), path, "exec"), vars(module))
    return module


def call(program: ModuleType, arguments: tuple[Any, ...]) -> Call:
    gc.collect()
    start = time.perf_counter()
    result = program.work(*arguments)
    return time.perf_counter() - start, result


def decorate(program: ModuleType) -> float:
    """Rebind each function and method. Return the seconds, with those of importing liftgpu."""
    start = time.perf_counter()
    from liftgpu import parallel_loop

    classes = (x for x in vars(program).values() if inspect.isclass(x))
    for owner in [program, *(x for x in classes if x.__module__ == program.__name__)]:
        for name, value in list(vars(owner).items()):
            if inspect.isfunction(value) and value.__globals__ is vars(program) and name != "setup":
                setattr(owner, name, parallel_loop(value))
    return time.perf_counter() - start


def main(path: str, repeats: str, output: str) -> None:
    plain, lifted = (load(Path(path), name) for name in ("plain", "lifted"))
    plain_calls = [call(plain, plain.setup())]
    arguments = lifted.setup()  # before, so that it pays for nothing
    decorating = decorate(lifted)
    seconds, result = call(lifted, arguments)
    lifted_calls = [(decorating + seconds, result)]
    del arguments
    for _ in range(int(repeats)):
        plain_calls.append(call(plain, plain.setup()))
        lifted_calls.append(call(lifted, lifted.setup()))
    Path(output).write_bytes(pickle.dumps((plain_calls, lifted_calls)))


if __name__ == "__main__":
    main(*sys.argv[1:])
