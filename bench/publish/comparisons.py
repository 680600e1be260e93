"""liftgpu against its peers, program by program: the means, the worst and the losses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bench.publish import suite
from bench.publish.entries import entered
from bench.publish.results import Json, ResultError, cores
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import listed, ratio
from bench.ratios import PLAIN_PEERS, geometric_mean, ratios


@dataclass(frozen=True)
class Comparison:
    title: str
    by_program: dict[str, float]
    is_speed_up: bool = True  # or else liftgpu's time over the peer's

    def __post_init__(self) -> None:
        if not self.by_program:
            raise ResultError(f"No program has both times for {self.title}.")

    @property
    def heading(self) -> str:
        return f"{'Speed-up' if self.is_speed_up else 'Time'} of {self.title}"

    @property
    def mean(self) -> float:
        return geometric_mean(self.by_program.values())

    @property
    def worst_first(self) -> list[tuple[str, float]]:
        return sorted(self.by_program.items(), key=lambda x: x[1], reverse=not self.is_speed_up)

    @property
    def losses(self) -> dict[str, float]:
        """What is printed as 1.00 is a tie."""
        return {
            name: value
            for name, value in self.worst_first
            if (round(value, 2) < 1 if self.is_speed_up else round(value, 2) > 1)
        }

    @property
    def behind(self) -> str:
        return f"{len(self.losses)} of {len(self.by_program)}"


def by_title(run: Json, key: str) -> dict[str, float]:
    return {run["workloads"][name]["title"]: x for name, x in ratios(run)[key].items()}


def comparisons(folder: Path) -> dict[str, Comparison | None]:
    """Those that need the expert are None if it did not run."""
    gpu, cpu = suite.runs(folder)
    has_expert = bool(entered(gpu, ["expert CUDA C"]))

    def speed_up(title: str, key: str, run: Json = gpu) -> Comparison:
        return Comparison(title, by_title(run, key))

    def kernels(whose: str, key: str) -> Comparison:
        return Comparison(f"kernels over {whose}", by_title(gpu, key), is_speed_up=False)

    threads = "cpu over numba prange"
    return {
        "numba_cuda": speed_up("`auto` over numba-cuda", "auto over numba-cuda"),
        "best_plain_peer": speed_up("`auto` over the best plain peer", "auto over best plain peer"),
        "best_peer": (
            speed_up("`auto` over the best of all", "auto over best peer") if has_expert else None
        ),
        "kernel": kernels("plain CUDA C's", "kernel over CUDA C"),
        "expert_kernel": kernels("the expert's", "kernel over expert") if has_expert else None,
        "prange": speed_up(f"`cpu` over `prange`, {cores(gpu)}", threads),
        "prange_small": speed_up(f"`cpu` over `prange`, {cores(cpu)}", threads, cpu),
    }


def slots(folder: Path) -> Slots:
    found = comparisons(folder)
    phrases: Slots = {}
    for key, x in found.items():
        phrases[f"mean_{key}"] = ratio(x.mean) if x else None
        phrases[f"behind_{key}"] = x.behind if x else None
    measured = [x for x in found.values() if x]
    return {
        **phrases,
        "plain_peers": listed(PLAIN_PEERS),
        "summary": summary(measured),
        "losses": Table(["", "Behind on"], list(map(_losses, measured)), left=(0, 1)),
    }


def summary(found: Iterable[Comparison]) -> Table:
    header = ["", "Geometric mean", "Worst", "Worst program", "Behind on"]
    return Table(header, list(map(_summary, found)), left=(0, 3))


def _summary(x: Comparison) -> list[str]:
    name, worst = x.worst_first[0]
    return [x.heading, bold(ratio(x.mean)), ratio(worst), name, x.behind]


def _losses(x: Comparison) -> list[str]:
    return [x.heading, ", ".join(f"{name} ({ratio(v)})" for name, v in x.losses.items()) or "None"]
