"""Putting a bare decorator on all of a program's functions."""

from __future__ import annotations

import inspect
from types import ModuleType


def decorate(program: ModuleType) -> None:
    """Rebind each function and method but `setup`. This is what first imports liftgpu."""
    from liftgpu import parallel_loop

    classes = (x for x in vars(program).values() if inspect.isclass(x))
    for owner in [program, *(x for x in classes if x.__module__ == program.__name__)]:
        for name, value in list(vars(owner).items()):
            if inspect.isfunction(value) and value.__globals__ is vars(program) and name != "setup":
                setattr(owner, name, parallel_loop(value))
