"""OpenCL C to SPIR-V, with clang and the LLVM translator."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess

from liftgpu.runtime.devices.device import check_floats
from liftgpu.runtime.devices.errors import BuildError, Missing
from liftgpu.runtime.support.signals import pass_on_if_signalled

_REMEDY = (
    "Put both on PATH, as with `apt install clang-15 llvm-spirv-15`, or with "
    "`conda install -c conda-forge clang-19 llvm-spirv-19`."
)
_TIME_LIMIT = 600
# The driver optimises. LLVM's own passes make integers and intrinsics that SPIR-V does not have.
_CLANG = "-x cl -cl-std=CL1.2 -target spir64 -w -O1 -Xclang -disable-llvm-passes -emit-llvm -c"
_NAMES = "-Xclang -finclude-default-header -fno-discard-value-names"


def to_spirv(source: str, floats: str = "close") -> bytes:
    """A SPIR-V 1.0 module for OpenCL C. Only with `floats="fast"` may operations be fused."""
    check_floats(floats)
    clang, translator = _tools()
    contract = "on" if floats == "fast" else "off"
    flags = [*_CLANG.split(), *_NAMES.split(), f"-ffp-contract={contract}"]
    bitcode = _run([clang, *flags, "-o", "-", "-"], source.encode())
    flags = ["--spirv-max-version=1.0", f"--spirv-fp-contract={contract}"]
    return _run([translator, *flags, "-o", "-", "-"], bitcode)


def _tools() -> tuple[str, str]:
    """The newest pair from one version of LLVM, since its bitcode changes with each."""
    clangs, translators = _versions("clang"), _versions("llvm-spirv")
    if common := clangs.keys() & translators.keys():
        return clangs[max(common)], translators[max(common)]
    clang, translator = (
        " and ".join(f"{name} {version}" for version in sorted(found)) or f"no {name}"
        for name, found in (("clang", clangs), ("llvm-spirv", translators))
    )
    raise Missing(
        "SPIR-V needs clang and llvm-spirv from the same version of LLVM, but PATH has "
        f"{clang} and {translator}.",
        _REMEDY,
    )


def _versions(tool: str) -> dict[int, str]:
    """The path of each, under its plain name or one such as `clang-15`."""
    names = {tool}
    for folder in os.get_exec_path():
        with contextlib.suppress(OSError):
            names.update(x for x in os.listdir(folder) if re.fullmatch(rf"{tool}-\d+", x))
    found = {}
    for name in sorted(names):
        if path := shutil.which(name):
            with contextlib.suppress(BuildError):
                said = name if name != tool else _run([path, "--version"]).decode(errors="replace")
                if version := re.search(rf"(?:^{tool}-|version )(\d+)", said):
                    found[int(version[1])] = path
    return found


def _run(command: list[str], given: bytes = b"") -> bytes:
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, timeout=_TIME_LIMIT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        pass_on_if_signalled(error)
        raise BuildError(f"`{name}` could not be run: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:2000]
        raise BuildError(f"`{name}` failed with status {done.returncode}. {said}")
    return done.stdout
