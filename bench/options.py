"""What the command lines of the benchmarks share."""

from __future__ import annotations

import argparse
from pathlib import Path


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    """Git ignores the default output, so a run replaces a kept result only if it is told to."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--output", type=Path, default=Path("bench/results/latest.json"))
    return parser
