"""Lists, objects and whole scripts beside CPython, from `bench.idioms` and `bench.scripts`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.results import cores, load
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import figures, ms, ratio


def slots(folder: Path) -> Slots:
    return _objects(folder) | _scripts(folder)


def _objects(folder: Path) -> Slots:
    results = load(folder, "idioms")
    rows = [
        [title, *map(ms, x.values()), bold(ratio(x["python"] / x["warm"]))]
        for title, x in results["programs"].items()
    ]
    return {
        "idioms": Table(["", "CPython, ms", "liftgpu", "Speed-up"], rows),
        "idioms_host": cores(results),
        "idioms_device": results["device"],
        **{f"idioms_{name}": f"{size:,}" for name, size in results["sizes"].items()},
    }


def _scripts(folder: Path) -> Slots:
    results = load(folder, "scripts")
    hot = [
        [
            title,
            *(figures(seconds, 2) for seconds in x.values()),
            ", ".join(ratio(x["python"] / x[state]) for state in ("cold", "warm")),
        ]
        for title, x in results["hot"].items()
    ]
    idle = [
        [title, f"{x['python']:.2f}", f"{max(x['cold'], x['warm']) - x['python']:.2f}"]
        for title, x in results["idle"].items()
    ]
    return {
        "hot_scripts": Table(
            ["45 million steps", "`python`, s", "Cold", "Warm", "Speed-up, cold and warm"], hot
        ),
        "idle_scripts": Table(["Nothing to offload", "`python`, s", "Added"], idle),
        "scripts_host": cores(results),
        "scripts_python": results["versions"]["python"],
    }
