// Stencils. Those in time loops take several steps for each pass over memory, on tiles that
// overlap.

constexpr int STENCIL_ROWS = 8;  // of each thread, for a pair of columns

// `out` lacks the first row and the last, and its first and last columns get what is not wanted.
KERNEL(128) stencil(const double *__restrict__ u, double *__restrict__ out, int rows, int width) {
    const int x = 2 * global_x(), top = blockIdx.y * STENCIL_ROWS;
    if (x >= width) return;
    Wide<double> pairs[STENCIL_ROWS + 2];
    double before[STENCIL_ROWS], after[STENCIL_ROWS];
    UNROLLED for (int r = 0; r < STENCIL_ROWS + 2; ++r)
        pairs[r] = load(u + min(top + r, rows + 1) * width + x);
    UNROLLED for (int r = 0; r < STENCIL_ROWS; ++r) {
        const double *own = u + min(top + r + 1, rows) * width + x;
        before[r] = own[-1], after[r] = own[2];
    }
    UNROLLED for (int r = 0; r < STENCIL_ROWS; ++r) {
        const double *above = pairs[r].at, *own = pairs[r + 1].at, *below = pairs[r + 2].at;
        const Wide<double> result = {0.25 * (above[0] + below[0] + before[r] + own[1]),
                                     0.25 * (above[1] + below[1] + own[0] + after[r])};
        if (top + r < rows) store(out + (top + r) * width + x, result);
    }
}

// ---- Convolution

constexpr int FILTER = 7;
constexpr int FILTERED_ROWS = 16;  // of each thread, for a pair of columns
constexpr int FILTERING_WARPS = 2;

// As an argument it is in constant memory.
struct Weights {
    float at[FILTER][FILTER];
};

KERNEL(32 * FILTERING_WARPS)
convolution_2d(const float *__restrict__ image, float *__restrict__ out, Weights weights,
               int height, int width) {
    constexpr int HEIGHT = FILTERED_ROWS * FILTERING_WARPS, PAIRS = 32 + FILTER / 2;
    constexpr int THREADS = 32 * FILTERING_WARPS, STAGED = (HEIGHT + FILTER - 1) * PAIRS;
    __shared__ Wide<float, 2> tile[STAGED];
    const int top = blockIdx.y * HEIGHT, left = blockIdx.x * 64, pitch = width + FILTER - 1;
    UNROLLED for (int start = 0; start < STAGED; start += THREADS) {
        const int k = start + 32 * threadIdx.y + threadIdx.x;
        const int y = min(top + k / PAIRS, height + FILTER - 2);
        const auto pair = load<2>(image + y * pitch + min(left + k % PAIRS * 2, pitch - 2));
        if (start + THREADS <= STAGED || k < STAGED) tile[k] = pair;
    }
    __syncthreads();
    const int first = threadIdx.y * FILTERED_ROWS, x = left + 2 * threadIdx.x;
    Wide<float, 2> totals[FILTERED_ROWS] = {};
    UNROLLED for (int r = 0; r < FILTERED_ROWS + FILTER - 1; ++r) {
        Wide<float, 2> row[FILTER / 2 + 1];
        UNROLLED for (int p = 0; p <= FILTER / 2; ++p)
            row[p] = tile[(first + r) * PAIRS + threadIdx.x + p];
        UNROLLED for (int j = 0; j < FILTER; ++j) {
            if (r - j < 0 || r - j >= FILTERED_ROWS) continue;
            UNROLLED for (int k = 0; k < FILTER; ++k)
                UNROLLED for (int e = 0; e < 2; ++e)
                    totals[r - j].at[e] += row[(k + e) / 2].at[(k + e) % 2] * weights.at[j][k];
        }
    }
    UNROLLED for (int r = 0; r < FILTERED_ROWS; ++r)
        if (top + first + r < height && x < width)
            store(out + (top + first + r) * width + x, totals[r]);
}

// ---- Life, with a bit for each cell

KERNEL(BLOCK) pack_cells(const unsigned *__restrict__ cells, unsigned short *bits, int n) {
    const int i = global_x();
    if (i >= n) return;
    const auto fours = load(cells + 4 * i);
    unsigned packed = 0;
    UNROLLED for (int k = 0; k < 4; ++k) packed |= fours.at[k] * 0x01020408 >> 24 << 4 * k;
    bits[i] = packed;
}

KERNEL(BLOCK) unpack_cells(const unsigned short *__restrict__ bits, unsigned *cells, int n) {
    const int i = global_x();
    if (i >= n) return;
    Wide<unsigned> fours;
    UNROLLED for (int k = 0; k < 4; ++k)
        fours.at[k] = (bits[i] >> 4 * k & 15) * 0x204081 & 0x01010101;
    store(cells + 4 * i, fours);
}

constexpr int LIFE_ROWS = 20;        // that a warp finishes, of 30 words each
constexpr int LIFE_GENERATIONS = 8;  // at most, in a launch

// The sums of three bits, for 32 cells at once.
struct Sum {
    unsigned ones, twos;
};

INLINE Sum sum_of_bits(unsigned a, unsigned b, unsigned c) {
    return {a ^ b ^ c, (a & b) | (c & (a | b))};
}

INLINE Sum along_row(unsigned word) {
    const unsigned before = __shfl_up_sync(WARP, word, 1), after = __shfl_down_sync(WARP, word, 1);
    return sum_of_bits(__funnelshift_l(before, word, 1), word, __funnelshift_r(word, after, 1));
}

// A warp keeps its tile in registers. Of nine cells, three must live, or four with the middle one.
KERNEL(32)
life(const unsigned *__restrict__ grid, unsigned *__restrict__ following, int generations,
     int height, int words) {
    constexpr int HELD = LIFE_ROWS + 2 * LIFE_GENERATIONS;
    const int lane = threadIdx.x, x = blockIdx.x * 30 + lane - 1, top = blockIdx.y * LIFE_ROWS;
    const int column = (x + words) % words;
    unsigned rows[HELD];
    int y = (top + height - LIFE_GENERATIONS) % height;
    UNROLLED for (unsigned &row : rows) {
        row = grid[y * words + column];
        y = y + 1 < height ? y + 1 : 0;
    }
#pragma unroll 1
    for (int generation = 0; generation < generations; ++generation) {
        Sum above = along_row(rows[0]), own = along_row(rows[1]);
        UNROLLED for (int r = 1; r < HELD - 1; ++r) {
            const Sum below = along_row(rows[r + 1]);
            const Sum low = sum_of_bits(above.ones, own.ones, below.ones);
            const Sum high = sum_of_bits(above.twos, own.twos, below.twos);
            const unsigned one_pair = ~high.twos & (high.ones ^ low.twos);
            const unsigned two_pairs = ~(high.ones ^ low.twos) & (high.twos ^ low.twos);
            rows[r] = (low.ones & one_pair) | (~low.ones & two_pairs & rows[r]);
            above = own, own = below;
        }
    }
    if (lane == 0 || lane == 31 || x >= words) return;
    UNROLLED for (int r = 0; r < LIFE_ROWS; ++r)
        if (top + r < height) following[(top + r) * words + x] = rows[LIFE_GENERATIONS + r];
}

// ---- jacobi-2d and heat-3d
//
// A launch takes the interior of `from` through SWEEPS sweeps to that of `to`. The program's two
// arrays have different edges, so the grid has those of `even` after an even number of sweeps, and
// else those of `odd`. A thread walks along the first axis. What it loads passes through the sweeps
// in turn, each of which is one place behind the last and keeps two earlier places in registers.

struct Grids {
    const double *from;
    double *to;
    const double *even, *odd;

    INLINE const double *edges(int sweeps) const { return sweeps % 2 ? odd : even; }
};

constexpr int JACOBI_SWEEPS = 8;
constexpr int JACOBI_ROWS = 67;  // that a warp finishes
constexpr int JACOBI_AHEAD = 6;  // rows, that are prefetched
constexpr int JACOBI_COLUMNS = 128 - 2 * JACOBI_SWEEPS;

struct Four {
    double at[4];
};

INLINE Four load_four(const double *from) {
    const auto front = load(from), back = load(from + 2);
    return {front.at[0], front.at[1], back.at[0], back.at[1]};
}

// The edges that a warp comes to, by parity and then first or last.
struct __align__(16) Edges {
    double rows[2][2][128], columns[2][2][JACOBI_ROWS + 3 * JACOBI_SWEEPS];
};

// ENDS says whether the warp comes to the first row or the last.
template <int SWEEPS, bool ENDS>
INLINE void jacobi_strip(Grids grids, const Edges &edges, int first, int last, int n, int m) {
    const int lane = threadIdx.x, x = blockIdx.x * JACOBI_COLUMNS - JACOBI_SWEEPS + 4 * lane;
    const int column = clamped(x, 0, m - 4);
    const bool stores = x < m && 4 * lane >= JACOBI_SWEEPS && 4 * lane < 128 - JACOBI_SWEEPS;
    const auto row_at = [&](int y) { return grids.from + (clamped(y, 0, n - 1) * m + column); };
    Four above[SWEEPS] = {}, own[SWEEPS] = {};
    Four next = load_four(row_at(first - SWEEPS));
    Four after_next = load_four(row_at(first - SWEEPS + 1));
#pragma unroll 3
    for (int y = first - SWEEPS; y < last + SWEEPS; ++y) {
        Four below = next;
        next = after_next, after_next = load_four(row_at(y + 2));
        if (y + JACOBI_AHEAD < last + SWEEPS) prefetch(row_at(y + JACOBI_AHEAD));
        UNROLLED for (int s = 0; s < SWEEPS; ++s) {
            const int place = y - s - first + 2 * JACOBI_SWEEPS;
            if (x == 0) below.at[0] = edges.columns[s % 2][0][place];
            if (x == m - 4) below.at[3] = edges.columns[s % 2][1][place];
            if (ENDS && (y == s || y - s == n - 1))
                below = load_four(edges.rows[s % 2][y != s] + 4 * lane);
            const double *at = own[s].at;
            const double row[] = {__shfl_up_sync(WARP, at[3], 1), at[0], at[1], at[2], at[3],
                                  __shfl_down_sync(WARP, at[0], 1)};
            Four result;
            UNROLLED for (int e = 0; e < 4; ++e) {
                const double sum = row[e + 1] + row[e] + row[e + 2] + below.at[e] + above[s].at[e];
                result.at[e] = __dmul_rn(0.2, sum);  // not to be fused with the next sweep's sum
            }
            above[s] = own[s], own[s] = below, below = result;
        }
        if (!stores || y - SWEEPS < first) continue;
        double *to = grids.to + (y - SWEEPS) * m + x;
        if (x == 0) to[1] = below.at[1];
        else store(to, Wide<double>{below.at[0], below.at[1]});
        if (x == m - 4) to[2] = below.at[2];
        else store(to + 2, Wide<double>{below.at[2], below.at[3]});
    }
}

template <int SWEEPS> INLINE void jacobi(Grids grids, int n, int m) {
    __shared__ Edges edges;
    const int first = 1 + blockIdx.y * JACOBI_ROWS, last = min(first + JACOBI_ROWS, n - 1);
    if (blockIdx.x == 0 || blockIdx.x + 2 >= gridDim.x) {
        UNROLLED for (int start = 0; start < JACOBI_ROWS + 3 * JACOBI_SWEEPS; start += 32) {
            const int place = min(start + (int)threadIdx.x, JACOBI_ROWS + 3 * JACOBI_SWEEPS - 1);
            const int row = clamped(first - 2 * JACOBI_SWEEPS + place, 0, n - 1) * m;
            UNROLLED for (int k = 0; k < 4; ++k)
                edges.columns[k / 2][k % 2][place] = grids.edges(k / 2)[row + k % 2 * (m - 1)];
        }
    }
    const bool has_ends = first <= SWEEPS || last + SWEEPS >= n;
    if (has_ends) {
        UNROLLED for (int k = 0; k < 16; ++k) {
            const int place = k / 4 * 32 + threadIdx.x, row = k % 2 * (n - 1) * m;
            const int x = clamped(blockIdx.x * JACOBI_COLUMNS - JACOBI_SWEEPS + place, 0, m - 1);
            edges.rows[k / 2 % 2][k % 2][place] = grids.edges(k / 2)[row + x];
        }
    }
    __syncwarp();
    if (has_ends) jacobi_strip<SWEEPS, true>(grids, edges, first, last, n, m);
    else jacobi_strip<SWEEPS, false>(grids, edges, first, last, n, m);
}

constexpr int HEAT_SWEEPS = 2;
constexpr int HEAT_ROWS = 4;     // that a block finishes, in each of its planes
constexpr int HEAT_PLANES = 31;
constexpr int HEAT_AHEAD = 2;    // planes, that are prefetched
constexpr int HEAT_BLOCKS = 2;

// Its products are by powers of two, so fusing them or taking them out of a sum changes nothing.
INLINE double curvature(double after, double here, double before) {
    return fma(-2.0, here, after) + before;
}

// A block has whole rows, with a thread for each column, so all that it reads and writes of a plane
// is adjacent. Each sweep finishes one row fewer on both sides. ENDS says whether the block comes
// to the first row or the last.
template <int SWEEPS, bool ENDS, typename Rows>
INLINE void heat_rows(Grids grids, Rows &shared, int top, int nx, int ny, int nz) {
    constexpr int HELD = HEAT_ROWS + 2 * SWEEPS;
    const int k = threadIdx.x, column = min(k, nz - 1), plane = ny * nz;
    const int first = 1 + blockIdx.y * HEAT_PLANES, last = min(first + HEAT_PLANES, nx - 1);
    const bool on_side = k == 0 || k >= nz - 1;
    const auto is_end = [&](int r) { return ENDS && (top + r <= 0 || top + r >= ny - 1); };
    const auto place = [&](int r) { return (ENDS ? clamped(top + r, 0, ny - 1) : top + r) * nz; };
    double behind[SWEEPS][HELD] = {}, own[SWEEPS][HELD] = {};
#pragma unroll 3
    for (int i = first - SWEEPS; i < last + SWEEPS; ++i) {
        double ahead[SWEEPS + 1][HELD] = {};
        bool on_edge[SWEEPS + 1];
        UNROLLED for (int s = 0; s <= SWEEPS; ++s)
            on_edge[s] = on_side || i - s <= 0 || i - s >= nx - 1;
        UNROLLED for (int s = 0; s < SWEEPS; ++s) {
            const int start = clamped(i - s, 0, nx - 1) * plane + column;
            const int later = clamped(min(i - s + HEAT_AHEAD, last + 1), 0, nx - 1);
            UNROLLED for (int r = s; r < HELD - s; ++r) {
                const bool is_given = on_edge[s] || is_end(r);
                const double *grid = s || is_given ? grids.edges(s) : grids.from;
                if (s == 0 || is_given) {
                    ahead[s][r] = (grid + start)[place(r)];
                    prefetch(grid + (later * plane + column) + place(r));
                }
            }
        }
        UNROLLED for (int s = 0; s < SWEEPS; ++s) {
            UNROLLED for (int r = s + 1; r < HELD - s - 1; ++r) shared[s][r - 1][k + 1] = own[s][r];
            __syncthreads();
            UNROLLED for (int r = s + 1; r < HELD - s - 1; ++r) {
                const double here = own[s][r], *row = shared[s][r - 1] + k + 1;
                const double sum = curvature(ahead[s][r], here, behind[s][r]) +
                                   curvature(own[s][r + 1], here, own[s][r - 1]) +
                                   curvature(row[1], here, row[-1]);
                if (s + 1 == SWEEPS || !(on_edge[s + 1] || is_end(r)))
                    ahead[s + 1][r] = fma(0.125, sum, here);
            }
            UNROLLED for (int r = s; r < HELD - s; ++r)
                behind[s][r] = own[s][r], own[s][r] = ahead[s][r];
        }
        if (SWEEPS == 1) __syncthreads();  // with more, each one's barrier guards the others
        if (on_side || i - SWEEPS < first) continue;
        double *to = grids.to + ((i - SWEEPS) * plane + k);
        UNROLLED for (int r = SWEEPS; r < HELD - SWEEPS; ++r)
            if (!is_end(r)) to[place(r)] = ahead[SWEEPS][r];
    }
}

template <int SWEEPS> INLINE void heat(Grids grids, int nx, int ny, int nz) {
    __shared__ double shared[SWEEPS][HEAT_ROWS + 2 * SWEEPS - 2][BLOCK + 2];
    const int top = 1 + blockIdx.x * HEAT_ROWS - SWEEPS;
    if (top <= 0 || top + HEAT_ROWS + 2 * SWEEPS >= ny)
        heat_rows<SWEEPS, true>(grids, shared, top, nx, ny, nz);
    else
        heat_rows<SWEEPS, false>(grids, shared, top, nx, ny, nz);
}

// Each has kernels for all its sweeps, for one fewer and for one. Any number is a sum of those.
#define SWEEPING(suffix, of_jacobi, of_heat)                                                       \
    KERNEL(32, 1) jacobi_2d_##suffix(Grids grids, int n, int m) {                                  \
        jacobi<of_jacobi>(grids, n, m);                                                            \
    }                                                                                              \
    KERNEL(BLOCK, HEAT_BLOCKS) heat_3d_##suffix(Grids grids, int nx, int ny, int nz) {             \
        heat<of_heat>(grids, nx, ny, nz);                                                          \
    }

SWEEPING(all, JACOBI_SWEEPS, HEAT_SWEEPS)
SWEEPING(fewer, JACOBI_SWEEPS - 1, HEAT_SWEEPS - 1)
SWEEPING(one, 1, 1)
