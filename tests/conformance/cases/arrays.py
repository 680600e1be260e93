"""Indexing, memory layouts and array-like objects that are not plain dense arrays."""

import numpy as np

from tests.conformance.casebook import case

N = 2000


def reals(seed, shape=N):
    return np.random.default_rng(seed).uniform(-100.0, 100.0, shape)


class Ring(np.ndarray):
    """An array whose integer indices wrap around at the end."""

    def __getitem__(self, index):
        return super().__getitem__(index % len(self) if isinstance(index, int) else index)


def window_of_a_canvas():
    canvas = reals(3, (90, 130))
    return canvas[80:5:-2, 4:120:3], canvas


def interleaved_channels():
    frames = reals(7, 2 * N)
    return frames[0::2], frames[1::2], frames


def one_cell_seen_many_times():
    cell = np.zeros(1, np.int64)
    return np.lib.stride_tricks.as_strided(cell, (N,), (0,)), cell


def packed_records():
    records = np.zeros(N, [("flag", "u1"), ("mass", "f8"), ("count", "i2")])
    records["mass"] = reals(10)
    records["flag"] = np.arange(N) % 3
    return records["mass"], records["flag"], records["count"], records


@case(lambda: (reals(1, 2 * N)[N:], np.zeros(N)), loops="i")
def negated_loop_variable(wave, out):
    """Negative indices count from the end of the view, and minus zero is the first element."""
    for i in range(len(wave)):
        out[i] = wave[-i] - wave[i - 3]


@case(lambda: (reals(2, (70, 45)), np.zeros((70, 45), order="F")), loops="y x")
def fortran_ordered_output(source, out):
    """Stores reach the caller's column-major array, which is returned as it is."""
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            out[y, x] = source[y, x] + y * 1000 + x
    return out.flags.f_contiguous, out


@case(window_of_a_canvas, loops="y x")
def gaps_in_a_view_stay_untouched(window, canvas):
    """Guarded stores through a flipped and strided view change nothing else in its base."""
    for y in range(window.shape[0]):
        for x in range(window.shape[1]):
            if window[y, x] < 0:
                window[y, x] = y - x


@case(
    lambda: (
        np.broadcast_to(reals(4, 40), (60, 40)),
        np.broadcast_to(reals(5, (60, 1)), (60, 40)),
        np.zeros((60, 40)),
    ),
    loops="y x",
)
def broadcast_inputs(across, down, out):
    """Read-only inputs with a zero stride are read correctly and never written back."""
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = across[y, x] * down[y, x]


@case(lambda: (np.zeros((500, 0)), np.zeros(0), np.ones(500)), loops="i", parallel=False)
def arrays_with_no_elements(features, weights, out):
    """Arrays of size zero are legal arguments when no element is touched."""
    for i in range(features.shape[0]):
        total = 0.0
        for k in range(features.shape[1]):
            total += features[i, k] * weights[k]
        out[i] = total
    return total


@case(
    lambda: (
        np.arange(N).astype(np.dtype(np.int32).newbyteorder()),
        np.zeros(N, np.dtype(np.float64).newbyteorder()),
    ),
    loops="i",
    parallel=False,
)
def byte_swapped_arrays(counts, out):
    """Elements in the other byte order are swapped on every load and store."""
    for i in range(len(counts)):
        out[i] = counts[i] * 0.5 + 1


@case(lambda: (np.ma.masked_less(reals(6, 600), 0.0), np.zeros(600)), loops="i", parallel=False)
def masked_elements(depth, out):
    """A masked element compares as false instead of exposing the data under the mask."""
    for i in range(len(depth)):
        if depth[i] < 50.0:
            out[i] = depth[i]


@case(lambda: (reals(8, 64).view(Ring), np.zeros(N)), loops="i", parallel=False)
def subclass_with_its_own_indexing(ring, out):
    """The __getitem__ of an ndarray subclass is honoured."""
    for i in range(len(out)):
        out[i] = ring[i * 5]


@case(interleaved_channels, loops="i")
def interleaved_views(left, right, frames):
    """Two views span the same memory without sharing an element."""
    for i in range(1, len(left) - 1):
        right[i] = left[i - 1] + left[i + 1]


@case(one_cell_seen_many_times, loops="i", parallel=False)
def writable_zero_stride(cells, cell):
    """Distinct indices of one array can be a single location."""
    for i in range(len(cells)):
        cells[i] = (cells[i] * 3 + i) % 10007


@case(packed_records, loops="i", parallel=False)
def unaligned_record_fields(mass, flag, count, records):
    """Fields of packed records are unaligned and their strides are not whole elements."""
    for i in range(len(mass)):
        if flag[i]:
            mass[i] *= 2.0
            count[i] = i


@case(lambda: (reals(11, (600, 5)), np.zeros(600, np.int64)), loops="i")
def rows_and_slices_are_views(grid, widths):
    """A row or slice writes through to its array, and slice bounds are clipped, not checked."""
    for i in range(grid.shape[0]):
        row = grid[i]
        before = row[4]
        tail = row[i % 7 : 40]
        for k in range(len(tail)):
            tail[k] += 1.0
        row[0] = grid[i, 4] - before
        widths[i] = len(tail)


@case(
    lambda: (reals(12), np.zeros(N, np.int16), np.zeros(N, np.float32), np.zeros(N)),
    loops="i",
)
def loads_see_the_converted_store(source, whole, single, residue):
    """Reading an element back gives the truncated or rounded value, not the one assigned."""
    for i in range(len(source)):
        whole[i] = source[i]
        single[i] = source[i]
        residue[i] = (source[i] - whole[i]) + (source[i] - single[i])
