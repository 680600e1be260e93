"""Dask's workers, and a GPU with `cpu`, from `bench.scaling`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.results import Json, host, load
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import ms, ratio


def slots(folder: Path) -> Slots:
    results = load(folder, "scaling")
    workers, devices = results["workers"], results["devices"]
    rows = [
        *(
            _row(f"`dask`, {n} worker{'s' * (n != '1')}", x, workers["1"])
            for n, x in workers.items()
        ),
        *(_row(f"`{name}`", x, workers["1"]) for name, x in devices.items()),
    ]
    header = ["", "Measured, ms", "Predicted", "Speed-up over one worker", "Largest share"]
    return {
        "scaling": Table(header, rows),
        "scaling_together": _together(devices),
        "scaling_host": host(results),
        "scaling_orbits": f"{results['orbits']:,}",
        "scaling_steps": f"{results['steps']:,}",
    }


def _together(devices: Json) -> str | None:
    """The time of both devices as a multiple of the quicker one's."""
    if "cuda+cpu" not in devices:
        return None
    alone = min(devices[name]["seconds"] for name in ("cuda", "cpu"))
    return ratio(devices["cuda+cpu"]["seconds"] / alone)


def _row(title: str, found: Json, one: Json) -> list[str]:
    share = f"{max(found['shares']) / sum(found['shares']):.1%}" if found["shares"] else ""
    gain = bold(ratio(one["seconds"] / found["seconds"]))
    return [title, ms(found["seconds"]), ms(found["predicted"]), gain, share]
