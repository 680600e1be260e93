"""Finding and running a C compiler."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from liftgpu.runtime.devices.errors import BuildError, Missing
from liftgpu.runtime.support import cache
from liftgpu.runtime.support.signals import pass_on_if_signalled

_REMEDY = "Install gcc or clang, or liftgpu's extra `cc`, which is `pip install ziglang`."
_TIME_LIMIT = 600


@dataclass(frozen=True)
class Compiler:
    name: str
    command: tuple[str, ...]
    identity: str

    def compile(self, source: str, options: list[str]) -> bytes:
        """A shared library."""
        try:
            with tempfile.TemporaryDirectory(prefix="liftgpu-") as folder:
                code, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
                code.write_text(source)
                command = [*self.command, *options, "-o", str(library), str(code), "-lm"]
                status, errors = _run(command, folder)
                if status:
                    said = errors.strip()[:2000] or "CC chooses another compiler."
                    raise BuildError(f"`{self.name}` failed with status {status}. {said}")
                return library.read_bytes()
        except (OSError, subprocess.TimeoutExpired) as error:
            pass_on_if_signalled(error)
            raise BuildError(f"`{self.name}` could not compile a kernel: {error}") from None


def _run(command: list[str], scratch: str) -> tuple[int, str]:
    """Return the command's status and what it wrote to stderr.

    It gets a session of its own. A terminal's Ctrl-C then reaches only Python, and cannot pass for
    a failure of the compiler. If the handler raises, the compiler's children are ended with it.
    """
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": scratch},
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            _, errors = process.communicate(timeout=_TIME_LIMIT)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return process.returncode, errors


def find() -> Compiler:
    """$CC, or else the system's compiler, or else the one from the extra `cc`."""
    if os.name != "posix":
        raise Missing("The `cpu` device needs POSIX threads.", "Use `opencl` or `cuda`, or WSL.")
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise Missing(f"CC is not a command ({error}).", "Correct it or unset it.") from None
    for name, *flags in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return Compiler(os.path.basename(name), (path, *flags), f"{_stamp(path)} {flags}")
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        return Compiler("zig cc", (sys.executable, "-m", "ziglang", "cc"), _stamp(zig.origin))
    cause = (
        f"CC names `{chosen[0]}`, which was not found." if chosen else "No C compiler was found."
    )
    raise Missing(cause, _REMEDY)


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def processor() -> tuple[str, str]:
    """Return the processor's name, and all that code tuned for it depends on."""
    try:
        with open("/proc/cpuinfo") as file:
            lines = file.read(1 << 14).split("\n\n")[0].splitlines()
    except OSError:
        lines = []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = fields.get("model name") or platform.machine()
    return name, fields.get("flags") or fields.get("Features") or platform.node()


def load(library: bytes) -> ctypes.CDLL:
    """Load a private copy of a library.

    The cache's folder serves where the temporary one forbids execution.
    """
    problem = None
    for folder in (None, cache.directory()):
        try:
            with tempfile.NamedTemporaryFile(prefix="liftgpu-", suffix=".so", dir=folder) as file:
                file.write(library)
                file.flush()
                return ctypes.CDLL(file.name)
        except OSError as error:
            pass_on_if_signalled(error)
            problem = problem or error
    raise BuildError(f"A compiled kernel could not be loaded: {problem}")


def unload(handle: int) -> None:
    """Unmap a library that `load` gave. None of its code may be running, or be run again."""
    _ctypes.dlclose(handle)
