"""What a script or a cell is to be run with, and how that reaches another interpreter."""

from __future__ import annotations

import os
from typing import NamedTuple

_PREFIX = "LIFTGPU_RUN_"
_SAVED_PATH = f"{_PREFIX}PYTHONPATH"


class Settings(NamedTuple):
    name: str  # in the report
    file: str  # as its code objects have it, or empty if the name is that of a module to run
    device: str
    report: str  # a path, `-` for the standard output, or empty
    summarises: str = ""  # anything, if a terminal is to be told at the end what was gained

    def exported(self, startup: str) -> dict[str, str]:
        """An environment in which Python imports `sitecustomize` from that folder."""
        ours = {_PREFIX + name.upper(): value for name, value in self._asdict().items()}
        if (path := os.environ.get("PYTHONPATH")) is not None:
            ours[_SAVED_PATH] = path
        return {**os.environ, **ours, "PYTHONPATH": os.pathsep.join(filter(None, [startup, path]))}

    @classmethod
    def imported(cls) -> Settings:
        """Leaves the environment as it was before, for the script and its children."""
        if _SAVED_PATH in os.environ:
            os.environ["PYTHONPATH"] = os.environ.pop(_SAVED_PATH)
        else:
            del os.environ["PYTHONPATH"]
        return cls(*(os.environ.pop(_PREFIX + name.upper(), "") for name in cls._fields))
