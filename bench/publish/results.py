"""The files that the benchmarks write, and the machines that they name."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "bench" / "results"
HOSTS = ("gpu", "cpu")  # as they appear in the names of files

Json = dict[str, Any]


class ResultError(Exception):
    """A file of results is missing, or is not of the version that is read here."""


def load(folder: Path, name: str, version: int = 1) -> Json:
    path = folder / f"{name}.json"
    try:
        results: Json = json.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise ResultError(f"{path} cannot be read: {error}") from None
    if (found := results.get("version")) != version:
        raise ResultError(f"{path} is of version {found}, not {version}. Run its benchmark again.")
    return results


def load_if_kept(folder: Path, name: str, version: int = 1) -> Json | None:
    return load(folder, name, version) if (folder / f"{name}.json").exists() else None


def product(description: str) -> str:
    """The name in a device's description, without its trade marks."""
    name = re.sub(r"\((R|TM)\)|\bProcessor\b|\bCPU\b", "", description.partition(",")[0])
    return " ".join(name.split())


def cores(results: Json) -> str:
    hardware = results["hardware"]
    return f"{hardware['cores']} {product(hardware['devices']['cpu'])} cores"


def host(results: Json) -> str:
    gpu = results["hardware"]["devices"].get("cuda")
    return f"{product(gpu)} with {cores(results)}" if gpu else f"{cores(results)} with no GPU"
