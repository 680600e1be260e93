"""The cell magic `%%liftgpu`.

Its first line is rewritten to a statement that starts the watch. IPython then runs the cell as any
other, so the display of its value, its errors and `await` need no imitating.
"""

from __future__ import annotations

import argparse
import re
import shlex
import sys
from typing import Any, NoReturn

from liftgpu.errors import DeviceError
from liftgpu.scripts import launch
from liftgpu.scripts.watch import Watch

_FIRST_LINE = re.compile(r"%%liftgpu(?:\s+(.*))?")

_running: list[Watch] = []


def load(shell: Any) -> None:
    def liftgpu(line: str, cell: str) -> None:
        """%%liftgpu [--report FILE] [--device D]

        Run the cell with its hot loops offloaded, and those of the functions that it calls.
        """
        shell.run_cell(f"%%liftgpu {line}\n{cell}")  # for a caller of `run_cell_magic`

    shell.register_magic_function(liftgpu, "cell")
    if _rewrite not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_rewrite)
        shell.events.register("post_execute", _finish)


def _rewrite(lines: list[str]) -> list[str]:
    if not lines or not (found := _FIRST_LINE.fullmatch(lines[0].rstrip())):
        return lines
    return [f"__import__({__name__!r}, fromlist=['_']).begin({found[1] or ''!r})\n", *lines[1:]]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def begin(line: str) -> None:
    """Watch the cell that calls this."""
    parser = _Parser(prog="%%liftgpu", add_help=False, allow_abbrev=False)
    launch.add_options(parser)
    frame = sys._getframe(1)
    file = frame.f_code.co_filename
    try:
        if frame.f_locals is not frame.f_globals:
            raise ValueError("This shell's variables are not a module's, as they have to be.")
        options = parser.parse_args(shlex.split(line, comments=True))
        _running.append(Watch(launch.checked(options, "cell", file)))
    except (DeviceError, OSError, ValueError) as error:
        raise sys.modules["IPython.core.error"].UsageError(f"%%liftgpu: {error}") from None


def _finish() -> None:
    while _running:
        watch = _running.pop()
        watch.save()
        watch.narrow()
