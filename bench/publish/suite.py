"""The main benchmark's times, floors and limits, from `python -m bench`."""

from __future__ import annotations

from pathlib import Path

from bench.publish.entries import entered
from bench.publish.results import HOSTS, Json, cores, host, load, product
from bench.publish.table import Slots, Table, bold
from bench.publish.wording import figures, listed, ms, over
from bench.ratios import seconds

_ON_HOST = ("numba prange", "liftgpu cpu")
_ON_GPU = (
    "numba-cuda",
    "CuPy",
    "CUDA C",
    "expert CUDA C",
    "liftgpu cuda",
    "liftgpu opencl",
    "liftgpu auto",
)
_CALVERT = {"fourier": "187", "idea": "8.7"}  # the speed-ups on his poster
_PACKAGES = {
    "python": "CPython",
    "numpy": "NumPy",
    "numba": "Numba",
    "numba-cuda": "numba-cuda",
    "cupy": "CuPy",
}
_LIMITS = {
    "memory": "Memory, GB/s",
    "f32": "float32 instructions, 10⁹/s",
    "f64": "float64 instructions, 10⁹/s",
    "i32": "int32 instructions, 10⁹/s",
}
_BUS = {"to_device": "Bus to the device, GB/s", "from_device": "Bus to the host, GB/s"}


def runs(folder: Path) -> list[Json]:
    return [load(folder, name, version=2) for name in HOSTS]


def slots(folder: Path) -> Slots:
    gpu, cpu = runs(folder)
    rows = gpu["workloads"]
    versions = (
        f"{x} {gpu['versions'][key]}" for key, x in _PACKAGES.items() if key in gpu["versions"]
    )
    return {
        "programs": str(len(rows)),
        "gpu": _card(gpu),
        "gpu_host": host(gpu),
        "cpu_host": host(cpu),
        "versions": listed(versions),
        "end_to_end": _end_to_end(gpu),
        "kernels": _kernels(gpu),
        "threads": _threads(gpu, cpu),
        "limits": _limits(gpu, cpu),
        "sizes": _sizes(gpu, cpu),
        "calvert": _calvert(rows),
    }


def _card(run: Json) -> str:
    return product(run["hardware"]["devices"]["cuda"])


def _end_to_end(run: Json) -> Table:
    rows, on_gpu = run["workloads"].values(), entered(run, _ON_GPU)

    def line(row: Json) -> list[str]:
        least = min(filter(None, (seconds(row, name) for name in (*_ON_HOST, *on_gpu))))

        def cell(name: str) -> str:
            if (time := seconds(row, name)) is None:
                return "failed" if name in row["contenders"] else ""
            device = row["contenders"][name].get("device", "cuda")
            text = ms(time) if device == "cuda" else f"{ms(time)} (`{device}`)"
            return bold(text) if time == least else text

        return [
            row["title"],
            *map(cell, ("CPython", *_ON_HOST)),
            ms(row["floors"]["cpu"]),
            *map(cell, on_gpu),
            ms(row["floors"]["gpu"]),
        ]

    header = ["ms", "CPython", *_ON_HOST, "CPU floor", *on_gpu, "GPU floor"]
    return Table(header, [line(row) for row in rows])


def _kernels(run: Json) -> Table:
    peers = entered(run, ["CUDA C", "expert CUDA C"])

    def line(row: Json) -> list[str]:
        ours = seconds(row, "liftgpu cuda", "kernel_seconds")
        cells = [row["title"], ms(ours) or "failed"]
        for theirs in (seconds(row, name, "kernel_seconds") for name in peers):
            cells += [ms(theirs) or "failed", over(ours, theirs)]
        return [*cells, ms(row["floors"]["kernel"])]

    header = ["ms", "liftgpu cuda", *(x for name in peers for x in (name, "Ratio")), "Floor"]
    return Table(header, [line(row) for row in run["workloads"].values()])


def _threads(*both: Json) -> Table:
    def cells(row: Json) -> list[str]:
        theirs, ours = (seconds(row, name) for name in _ON_HOST)
        return [ms(theirs), ms(ours), over(theirs, ours)]

    header = ["ms"]
    for run in both:
        header += [f"`prange`, {run['hardware']['cores']} cores", "`cpu`", "Speed-up"]
    rows = [
        [row["title"], *(x for run in both for x in cells(run["workloads"][name]))]
        for name, row in both[0]["workloads"].items()
    ]
    return Table(header, rows)


def _limits(gpu: Json, cpu: Json) -> Table:
    def cell(run: Json, key: str) -> str:
        return figures(run["limits"][key] / 1e9)

    rows = [
        [title, cell(gpu, f"device_{key}"), cell(gpu, f"host_{key}"), cell(cpu, f"host_{key}")]
        for key, title in _LIMITS.items()
    ]
    rows += [[title, cell(gpu, key), "", ""] for key, title in _BUS.items()]
    return Table(["", _card(gpu), cores(gpu), cores(cpu)], rows)


def _sizes(gpu: Json, cpu: Json) -> Table:
    rows = [
        [row["title"], row["description"], cpu["workloads"][name]["description"]]
        for name, row in gpu["workloads"].items()
    ]
    return Table(["Program", "With the GPU", "Without"], rows, left=(0, 1, 2))


def _calvert(rows: Json) -> Table:
    def line(row: Json, his: str) -> list[str]:
        serial, ours = seconds(row, "numba serial"), seconds(row, "liftgpu cuda")
        return [row["title"], ms(serial), ms(ours), bold(over(serial, ours)), his]

    header = ["", "numba serial, ms", "liftgpu cuda, ms", "Speed-up", "Calvert's"]
    return Table(header, [line(rows[name], his) for name, his in _CALVERT.items()])
