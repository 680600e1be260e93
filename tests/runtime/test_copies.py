"""What moves to and from a device, and arrays of every layout."""

import itertools

import numpy as np
import pytest

from liftgpu import DeviceError, parallel_loop
from liftgpu.runtime.devices import registry, transfer
from liftgpu.runtime.launch import pipelining
from liftgpu.runtime.support.pool import Pool
from tests.support.harness import compare, define, in_parallel, job_of, reals

N = 600


@pytest.mark.parametrize(
    ("body", "sent", "returned"),
    [
        ("out[i] = a[i]", N, N),
        ("out[i] += a[i]", 2 * N, N),
        ("out[n - 1 - i] = len(a)", 0, N),
        ("out[i] = 0; out[i] += a[i]", N, N),
        ("if a[i] > 5: out[i] = 1", 2 * N, N),
        ("if a[i] > 5: out[i] = 1\n  else: out[i] = 2", N, N),
        ("for j in range(3): m[i, j] = a[i]", N, 3 * N),
        ("for j in range(2): m[i, j] = 1", 3 * N, 3 * N),
        ("row = m[i]; row[2] = 1; row[0] = row[2]; row[1] = 2", 0, 3 * N),
        ("for j in range(3):\n   if a[i] > 5: break\n   m[i, j] = 1", 4 * N, 3 * N),
        ("target = out if i % 3 else a; target[i] = m[i, 0]", 3 * N, 2 * N),
        ("out[i] = a[7]", 1, N),
    ],
)
def test_only_what_is_needed_is_copied(body, sent, returned, accelerator):
    f = define(f"def f(a, out, m, unused, n):\n for i in range(n):\n  {body}")
    report = in_parallel(f, (reals(N), reals(N, 1), reals((N, 3)), reals(N), N), device=accelerator)
    assert (report.bytes_to_device, report.bytes_from_device) == (8 * sent, 8 * returned)


def test_a_stride_leaves_gaps_that_are_copied_in(accelerator):
    def f(out):
        for i in range(10, 51, 2):
            out[i] = 0

    report = in_parallel(f, (reals(),), device=accelerator)
    assert (report.bytes_to_device, report.bytes_from_device) == (8 * 41, 8 * 41)


def test_one_array_passed_twice_is_copied_once(accelerator):
    def f(a, b):
        for i in range(len(a)):
            b[i] = a[i] + 1

    report = in_parallel(f, lambda: (a := reals(N), a[:]), device=accelerator)
    assert (report.bytes_to_device, report.bytes_from_device) == (8 * N, 8 * N)


def unaligned(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "permuted": lambda a: a.transpose(1, 2, 0).copy().transpose(2, 0, 1),
    "reversed": lambda a: a[::-1, :, ::-1],
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 2)[::2, :, ::3],
    "unaligned": unaligned,
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, device):
    def f(a, out):
        for x in range(1, 6):
            for y in range(7):
                for z in range(8):
                    out[x, y][z] += a[x - 1][y, z] / (x * y + z - 29) + 1 // (x * y + z - 29)

    make = LAYOUTS[layout]
    in_parallel(
        f, lambda: (make(reals((6, 7, 8))), make(reals((6, 7, 8), 1))), "x y z", device, replays=1
    )


@pytest.mark.parametrize("dtype", list("?bhilqBHILQefdFD"))
def test_dtypes(dtype, device):
    def f(a, scalar, zero_d, out):
        for i in range(len(a)):
            out[i] = a[i] * scalar + zero_d[()]
            last = out[i]
        return last

    a = reals().astype(dtype)
    in_parallel(f, (a, a[3], np.array(a[4]), np.zeros_like(a)), device=device)


def test_overlapping_windows_can_be_read(device):
    def f(windows, out):
        for i in range(len(windows)):
            for k in range(windows.shape[1]):
                out[i] += windows[i, k] * k

    in_parallel(
        f,
        lambda: (np.lib.stride_tricks.sliding_window_view(reals(), 5), np.zeros(496)),
        device=device,
    )


def test_a_memory_map(device, tmp_path):
    @parallel_loop("i", device=device)
    def f(a, out):
        for i in range(len(a)):
            out[i] = 2 * a[i]

    reals().tofile(tmp_path / "in")
    f(np.memmap(tmp_path / "in", float, "r"), np.memmap(tmp_path / "out", float, "w+", shape=500))
    assert (np.fromfile(tmp_path / "out") == 2 * reals()).all()
    assert f.last_report.loops[0].device == device


@pytest.mark.slow
def test_more_than_two_to_the_31_elements(device):
    @parallel_loop("i", device=device)
    def f(flags, start):
        count = 0
        for i in range(start, len(flags)):
            count += int(flags[i]) * i
            flags[i] = i % 251
        return count

    n = 2**31 + 1000
    flags = np.zeros(n, np.uint8)
    flags[n - 2] = 1
    # A CPU's OpenCL driver takes long over them all, and holds a second copy.
    start = 2**31 - 1000 if device == "opencl" and not registry.find(device).is_gpu else 0
    assert f(flags, start) == n - 2
    assert flags[-2000:].tolist() == [i % 251 for i in range(n - 2000, n)]
    assert f.last_report.loops[0].device == device


def test_large_copies_are_staged(accelerator, monkeypatch):
    @parallel_loop("i", device=accelerator)
    def f(a, out):
        for i in range(5, len(a)):
            out[i] += a[i] + out[0]

    device = registry.find(accelerator)
    monkeypatch.setattr(device, "is_gpu", True)
    monkeypatch.setattr(transfer, "thread_count", lambda: 3)
    a = reals(transfer.STAGED_BYTES // 3 + 1)
    f(a, out := np.ones_like(a))
    assert (out[5:] == 1 + (a[5:] + 1)).all()
    assert out[:5].tolist() == [1] * 5
    assert device.staging.idle_bytes > 0
    with device.active():
        device.pool.trim(0)


def test_threads_may_fill_a_new_opencl_buffer_together(monkeypatch):
    """Without turns, PoCL now and then crashes the process here."""
    device = registry.find("opencl")
    monkeypatch.setattr(device, "is_gpu", True)
    monkeypatch.setattr(transfer, "STAGED_BYTES", 1000)
    monkeypatch.setattr(transfer, "thread_count", lambda: 4)
    sent, returned = np.empty((2, 1_000_000), np.uint8)
    for k in range(1500):
        sent.fill(k % 256)
        buffer = device.allocate(sent.nbytes)
        transfer.upload(device, buffer, sent)
        transfer.download(device, returned, buffer, 0)
        device.free(buffer)
        assert (returned == sent).all()


def test_device_memory_is_reused(accelerator, monkeypatch):
    @parallel_loop("i", device=accelerator)
    def f(a):
        for i in range(len(a)):
            a[i] += 1

    f(reals(10_000))
    monkeypatch.setattr(registry.find(accelerator).pool, "_allocate", None)
    f(reals(10_010))
    assert f.last_report.loops[0].device == accelerator


def test_a_pool_keeps_only_so_much():
    freed = []
    pool = Pool(bytearray, freed.append, keep=3000)
    for lease in [pool.take(size) for size in (1000, 2000, 500)]:
        pool.give(lease)
    assert ([len(buffer) for buffer in freed], pool.idle_bytes) == ([1024], 2560)


@pytest.mark.parametrize(
    ("body", "sent", "returned"),
    [
        ("m[i, 7] += 1", 1000, 1000),
        ("m[7, i] = 1", 0, 1000),
        ("for j in range(3): m[i, 500 + j] = m[i, 499]", 4000, 4000),
        ("m[i // 50 + 9, i % 50 + 100] *= 2", 1000, 1000),
    ],
)
def test_a_narrow_box_moves_alone(body, sent, returned, accelerator):
    f = define(f"def f(m):\n for i in range(1000):\n  {body}")
    report = in_parallel(f, (reals((1000, 1000)),), device=accelerator)
    assert (report.bytes_to_device, report.bytes_from_device) == (8 * sent, 8 * returned)


@pytest.mark.parametrize(
    ("body", "shape", "returned"),
    [
        ("a[1000 * i + 7] += i", 10**6, 1000),
        ("a[-1 - 1000 * i] *= 2", 10**6, 1000),
        ("a[100 * i, 2] = a[100 * i, 1]", (10**5, 10), 2000),
        ("a[1000 * i] += 1 // (i - 600)", 10**6, 600),
    ],
)
def test_rows_that_are_far_apart_move_alone(body, shape, returned, accelerator):
    f = define(f"def f(a):\n for i in range(1000):\n  {body}")
    report = in_parallel(f, (reals(shape),), device=accelerator, replays=None)
    assert report.bytes_from_device == 8 * returned
    assert report.bytes_to_device <= 8 * 2000


def weigh(a, table, out, stop):
    total = 0
    for i in range(1, len(a)):
        out[i] += a[i] * table[i % 7] + a[i - 1] + 1 // (i - stop)
        total += i
    return total, i


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(pipelining, "LEAST_BYTES", 1000)
    monkeypatch.setattr(pipelining, "_CHUNK_BYTES", (1000, 1000))
    monkeypatch.setattr(transfer, "thread_count", lambda: 5)


@pytest.mark.parametrize("stop", [0, 2, 1234, 2999])
def test_chunks_in_flight_are_committed_in_order(stop, accelerator, small_chunks):
    arguments = reals(3000), reals(7), reals(3000, 1), stop
    report = in_parallel(weigh, arguments, device=accelerator, replays=bool(stop))
    if not stop:
        assert report.launches > 40
        assert report.bytes_from_device == 8 * 2999
        assert report.bytes_to_device == 8 * (2 * 2999 + report.launches + 7)


def test_chunks_that_read_ever_less_of_a_shared_array(accelerator, small_chunks):
    def f(a, w, out):
        for i in range(len(a)):
            for j in range(i, len(a)):
                out[i, j] = a[i, j] * w[0, j] + w[1, j]

    arguments = reals((90, 90)), reals((2, 90)), np.zeros((90, 90))
    assert in_parallel(f, arguments, device=accelerator).launches > 9


def test_a_device_lost_with_chunks_in_flight(accelerator, small_chunks, monkeypatch):
    def launch(*arguments):
        if next(calls) == 20:
            raise DeviceError("It fell off the bus.")
        return original(*arguments)

    calls, original = itertools.count(), registry.find(accelerator).run
    monkeypatch.setattr(registry.find(accelerator), "run", launch)
    lifted = parallel_loop("i", device=accelerator)(weigh)
    (warning,) = compare(weigh, lifted, (reals(3000), reals(7), reals(3000, 1), 0))
    assert "fell off the bus" in warning


@pytest.mark.parametrize("limit", [2, 40])
def test_four_times_the_memory_streams_through(limit, accelerator, monkeypatch):
    @parallel_loop("i", device=accelerator)
    def f(a, out):
        for i in range(len(a)):
            out[i] = a[i] + 1

    monkeypatch.setenv("LIFTGPU_MEMORY_LIMIT", f"{limit}M")
    f(a := reals(limit << 18), out := np.empty_like(a))
    (report,) = f.last_report.loops
    assert (out == a + 1).all()
    assert (report.device, report.bytes_to_device) == (accelerator, a.nbytes)
    assert report.launches > 4
    assert registry.find(accelerator).pool.idle_bytes <= limit << 20


def test_data_that_cannot_stream_goes_to_the_next_device(accelerator, monkeypatch):
    f = define("def f(a, k, out):\n for i in range(len(k)): out[i] = a[k[i]]")
    monkeypatch.setenv("LIFTGPU_MEMORY_LIMIT", "1MiB")
    lifted = parallel_loop("i", device=accelerator)(f)
    (warning,) = compare(f, lifted, (reals(1 << 18), np.arange(9), np.zeros(9)))
    assert "cannot stream through it" in warning
    assert lifted.last_report.loops[0].device == "cpu"


@pytest.mark.parametrize(
    ("body", "overlaps"),
    [
        ("b[i] = a[i]", True),
        ("b[i] = i", False),
        ("for k in range(9000): b[i] += k", True),
        ("b[i // 1000] = max(b[i // 1000], a[i])", False),
    ],
)
def test_chunks_overlap_only_where_one_part_can_hide_another(body, overlaps):
    function = define(f"def f(a, b):\n for i in range(len(a)):\n  {body}")
    job = job_of(function, np.zeros(8 << 20), np.zeros(8 << 20))
    assert pipelining.pays(job.usage, job.count * job.sizes.work) == overlaps
