"""liftgpu against its peers, program by program: the means, the worst and the losses."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from bench.publish import suite
from bench.publish.results import ResultError, cores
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


def comparisons(folder: Path) -> dict[str, Comparison]:
    gpu, cpu = suite.runs(folder)
    large, small = (
        {
            key: {run["workloads"][name]["title"]: value for name, value in found.items()}
            for key, found in ratios(run).items()
        }
        for run in (gpu, cpu)
    )
    threads = "cpu over numba prange"
    return {
        "numba_cuda": Comparison("`auto` over numba-cuda", large["auto over numba-cuda"]),
        "best_peer": Comparison("`auto` over the best peer", large["auto over best plain peer"]),
        "kernel": Comparison("kernels over CUDA C's", large["kernel over CUDA C"], False),
        "prange": Comparison(f"`cpu` over `prange`, {cores(gpu)}", large[threads]),
        "prange_small": Comparison(f"`cpu` over `prange`, {cores(cpu)}", small[threads]),
    }


def slots(folder: Path) -> Slots:
    found = comparisons(folder)
    header = ["", "Geometric mean", "Worst", "Worst program", "Behind on"]
    phrases: Slots = {}
    for key, x in found.items():
        phrases[f"mean_{key}"] = ratio(x.mean)
        phrases[f"behind_{key}"] = x.behind
    return {
        **phrases,
        "peers": listed(PLAIN_PEERS),
        "summary": Table(header, [_summary(x) for x in found.values()], left=(0, 3)),
        "losses": Table(["", "Behind on"], [_losses(x) for x in found.values()], left=(0, 1)),
    }


def _summary(x: Comparison) -> list[str]:
    name, worst = x.worst_first[0]
    return [x.heading, bold(ratio(x.mean)), ratio(worst), name, x.behind]


def _losses(x: Comparison) -> list[str]:
    return [x.heading, ", ".join(f"{name} ({ratio(v)})" for name, v in x.losses.items()) or "None"]
