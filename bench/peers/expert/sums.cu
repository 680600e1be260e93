// Programs whose sums are spread over lanes, and put together with shuffles.

// The block's first thread gets the sum. There must be a barrier between two calls.
INLINE double sum_of_block(double x) {
    __shared__ double partial[BLOCK / 32];
    x = sum_of_lanes(x);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < BLOCK / 32; ++warp) x += partial[warp];
    return x;
}

INLINE double add_products(double total, Wide<double> a, Wide<double> b) {
    return fma(a.at[1], b.at[1], fma(a.at[0], b.at[0], total));
}

KERNEL(BLOCK)
dot(const double *__restrict__ a, const double *__restrict__ b, double *total, int n) {
    double sum = 0;
#pragma unroll 4
    for (int i = 2 * global_x(); i < n; i += 2 * BLOCK * gridDim.x)
        sum = add_products(sum, load(a + i), load(b + i));
    sum = sum_of_block(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

// A block for each row.
KERNEL(BLOCK)
gesummv(double alpha, double beta, const double *__restrict__ a, const double *__restrict__ b,
        const double *__restrict__ x, double *ax, double *y, int n) {
    const int i = blockIdx.x;
    double first = 0, second = 0;
#pragma unroll 4
    for (int j = 2 * threadIdx.x; j < n; j += 2 * BLOCK) {
        const auto factors = load(x + j);
        first = add_products(first, load(a + i * n + j), factors);
        second = add_products(second, load(b + i * n + j), factors);
    }
    first = sum_of_block(first);
    __syncthreads();
    second = sum_of_block(second);
    if (threadIdx.x == 0) ax[i] = first, y[i] = alpha * first + beta * second;
}

// ---- mvt

constexpr int MVT_ROWS = 32;  // of a warp's tile
constexpr int MVT_COLUMNS = 256;

// Both products come from one pass over the matrix.
KERNEL(128)
mvt(const double *__restrict__ a, double *__restrict__ x1, double *__restrict__ x2,
    const double *__restrict__ y1, const double *__restrict__ y2, int n) {
    constexpr int PAIRS = MVT_COLUMNS / 64, TOGETHER = 4;  // rows whose loads are in flight
    const int left = (blockIdx.x * 4 + threadIdx.y) * MVT_COLUMNS, lane = threadIdx.x;
    if (left >= n) return;
    int column[PAIRS];
    Wide<double> factors[PAIRS], down[PAIRS] = {};
    UNROLLED for (int p = 0; p < PAIRS; ++p) {
        const int j = left + 64 * p + 2 * lane;
        column[p] = min(j, n - 2);
        factors[p] = j < n ? load(y1 + j) : Wide<double>{};
    }
    const int top = blockIdx.y * MVT_ROWS;
    for (int i = top; i < min(top + MVT_ROWS, n); i += TOGETHER) {
        Wide<double> values[TOGETHER][PAIRS];
        double along[TOGETHER] = {};
        UNROLLED for (int r = 0; r < TOGETHER; ++r)
            UNROLLED for (int p = 0; p < PAIRS; ++p)
                values[r][p] = load(a + min(i + r, n - 1) * n + column[p]);
        UNROLLED for (int r = 0; r < TOGETHER; ++r) {
            const double factor = i + r < n ? y2[i + r] : 0;
            UNROLLED for (int p = 0; p < PAIRS; ++p) {
                along[r] = add_products(along[r], values[r][p], factors[p]);
                UNROLLED for (int e = 0; e < 2; ++e) down[p].at[e] += values[r][p].at[e] * factor;
            }
        }
        double own = 0;
        UNROLLED for (int r = 0; r < TOGETHER; ++r) {
            const double sum = sum_of_lanes(along[r]);
            if (lane == r) own = sum;
        }
        if (lane < TOGETHER && i + lane < n) atomicAdd(x1 + i + lane, own);
    }
    UNROLLED for (int p = 0; p < PAIRS; ++p)
        UNROLLED for (int e = 0; e < 2; ++e)
            if (left + 64 * p + 2 * lane < n) atomicAdd(x2 + column[p] + e, down[p].at[e]);
}

// ---- The sparse product

constexpr int ROW_LANES = 16;  // that share a row
constexpr int ROW_LOADS = 2;   // that each has in flight

// The matrix is read past the caches, which are left to the vector.
KERNEL(BLOCK)
sparse_product(const int *__restrict__ starts, const int *__restrict__ columns,
               const double *__restrict__ values, const double *__restrict__ x,
               double *__restrict__ out, int rows) {
    const int i = global_x() / ROW_LANES, lane = threadIdx.x % ROW_LANES;
    const int end = starts[min(i + 1, rows)];
    double total = 0;
    for (int k = starts[min(i, rows)] + lane; k < end; k += ROW_LANES * ROW_LOADS) {
        int column[ROW_LOADS];
        double value[ROW_LOADS];
        UNROLLED for (int e = 0; e < ROW_LOADS; ++e) {
            const int at = k + e * ROW_LANES;
            column[e] = at < end ? __ldcs(columns + at) : 0;
            value[e] = at < end ? __ldcs(values + at) : 0;
        }
        UNROLLED for (int e = 0; e < ROW_LOADS; ++e)
            total += value[e] * (k + e * ROW_LANES < end ? x[column[e]] : 0);
    }
    total = sum_of_lanes<ROW_LANES>(total);
    if (lane == 0 && i < rows) out[i] = total;
}

// ---- Histogram

// Each warp has a histogram of its own, of up to BLOCK bins.
KERNEL(BLOCK)
histogram(const double *__restrict__ samples, unsigned long long *counts, int n, int bins) {
    constexpr int LOADS = 4;
    __shared__ unsigned tallies[BLOCK / 32][BLOCK];
    for (auto &tally : tallies) tally[threadIdx.x] = 0;
    __syncthreads();
    const int stride = 2 * BLOCK * gridDim.x;
    for (int i = 2 * global_x(); i < n; i += LOADS * stride) {
        Wide<double> pairs[LOADS];
        UNROLLED for (int k = 0; k < LOADS; ++k)
            pairs[k] = load(samples + min(i + k * stride, n - 2));
        UNROLLED for (int k = 0; k < LOADS; ++k)
            UNROLLED for (double sample : pairs[k].at)
                if (i + k * stride < n)
                    atomicAdd(&tallies[threadIdx.x / 32][int(sample * bins)], 1u);
    }
    __syncthreads();
    unsigned long long total = 0;
    for (auto &tally : tallies) total += tally[threadIdx.x];
    if (threadIdx.x < bins) atomicAdd(counts + threadIdx.x, total);
}

// ---- N-body

constexpr int BODIES = 2;      // that each lane pulls
constexpr int BODY_WARPS = 8;  // which have the same bodies, and a share each of the others

KERNEL(32 * BODY_WARPS)
n_body(const double *__restrict__ position, const double *__restrict__ mass,
       double *__restrict__ out, int n) {
    __shared__ Wide<double> others[BODY_WARPS][32][2];
    __shared__ double partial[BODY_WARPS][32 * BODIES * 3];
    const int lane = threadIdx.x, warp = threadIdx.y, first = blockIdx.x * 32 * BODIES;
    double here[BODIES][3], total[BODIES][3] = {};
    UNROLLED for (int b = 0; b < BODIES; ++b)
        UNROLLED for (int k = 0; k < 3; ++k)
            here[b][k] = position[3 * min(first + 32 * b + lane, n - 1) + k];
    for (int start = 32 * warp; start < n; start += 32 * BODY_WARPS) {
        const int j = min(start + lane, n - 1);
        others[warp][lane][0] = {position[3 * j], position[3 * j + 1]};
        others[warp][lane][1] = {position[3 * j + 2], start + lane < n ? mass[j] : 0};
        __syncwarp();
#pragma unroll 8
        for (int other = 0; other < 32; ++other) {
            const auto xy = others[warp][other][0], zm = others[warp][other][1];
            UNROLLED for (int b = 0; b < BODIES; ++b) {
                const double apart[] = {xy.at[0] - here[b][0], xy.at[1] - here[b][1],
                                        zm.at[0] - here[b][2]};
                double square = 1e-4;
                UNROLLED for (double d : apart) square += d * d;
                const double inverse = rsqrt(square);
                const double pull = zm.at[1] * inverse * (inverse * inverse);
                UNROLLED for (int k = 0; k < 3; ++k) total[b][k] += apart[k] * pull;
            }
        }
        __syncwarp();
    }
    UNROLLED for (int b = 0; b < BODIES; ++b)
        UNROLLED for (int k = 0; k < 3; ++k) partial[warp][3 * (32 * b + lane) + k] = total[b][k];
    __syncthreads();
    for (int k = 32 * warp + lane; k < 3 * min(32 * BODIES, n - first); k += 32 * BODY_WARPS) {
        double sum = 0;
        for (auto &share : partial) sum += share[k];
        out[3 * first + k] = sum;
    }
}
