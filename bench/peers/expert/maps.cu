// Programs in which a thread works on a few elements of its own.

KERNEL(BLOCK) sine_cosine(const double *__restrict__ angles, double *__restrict__ out, int n) {
    const int i = 2 * global_x();
    if (i >= n) return;
    auto pair = load(angles + i);
    UNROLLED for (double &x : pair.at) {
        double sine, cosine;
        sincos(x, &sine, &cosine);
        x = sine + cosine;
    }
    store(out + i, pair);
}

// ---- Mandelbrot

constexpr int UNTESTED_STEPS = 32;

INLINE void iterate(double &x, double &y, double cx, double cy) {
    const double next = fma(x, x, fma(-y, y, cx));
    y = fma(x + x, y, cy);
    x = next;
}

INLINE bool is_bounded(double x, double y) { return fma(x, x, y * y) <= 4.0; }

// A point that has escaped never comes back, so it is tested only after each run of steps, and the
// last run is taken again one step at a time. A block is 8 wide, which makes a warp's patch
// compact.
KERNEL(128) mandelbrot(int limit, double dx, double dy, int *out, int first, int rows, int width) {
    const int column = global_x(), row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= rows) return;
    const double cx = -2.0 + column * dx, cy = -1.5 + (first + row) * dy;
    double x = 0, y = 0;
    int n = 0;
    for (; n < min(limit, 4) && is_bounded(x, y); ++n) iterate(x, y, cx, cy);
    if (is_bounded(x, y)) {
        for (; n + UNTESTED_STEPS <= limit; n += UNTESTED_STEPS) {
            double u = x, v = y;
            UNROLLED for (int k = 0; k < UNTESTED_STEPS; ++k) iterate(u, v, cx, cy);
            if (!is_bounded(u, v)) break;
            x = u, y = v;
        }
        for (; n < limit && is_bounded(x, y); ++n) iterate(x, y, cx, cy);
    }
    out[row * width + column] = n;
}

// ---- Fourier

constexpr int FOURIER_STEPS = 1000;
constexpr int FOURIER_BLOCK = 768;

// The powers are the same for all coefficients, so a block works them out once.
KERNEL(FOURIER_BLOCK) fourier(double *out, int n) {
    __shared__ Wide<double> nodes[FOURIER_STEPS + 1];  // each x, and its weight
    constexpr double dx = 2.0 / FOURIER_STEPS;
    for (int k = threadIdx.x; k <= FOURIER_STEPS; k += FOURIER_BLOCK) {
        const double x = __dmul_rn(k, dx), share = k % FOURIER_STEPS ? 1.0 : 0.5;
        nodes[k] = {x, share * pow(x + 1.0, x)};
    }
    __syncthreads();
    const int i = global_x();
    if (i >= n) return;
    const double omega = 3.141592653589793 * i;
    double cosines = 0, sines = 0;
#pragma unroll 7
    for (int k = 0; k <= FOURIER_STEPS; ++k) {
        const auto node = nodes[k];
        double sine, cosine;
        sincos(omega * node.at[0], &sine, &cosine);
        cosines += node.at[1] * cosine;
        sines += node.at[1] * sine;
    }
    out[i] = cosines * dx;
    out[n + i] = sines * dx;
}

// ---- IDEA

// As an argument it is in constant memory. A key of 0 is given as 65536.
struct Keys {
    unsigned key[52], less_one[52];
};

// Only the low halves of `a` and of the result count. With 1 taken off, the product of two numbers
// up to 65536 fits in 32 bits, and since 65536 is -1 modulo 65537, it is its low half less its
// high.
INLINE unsigned times(unsigned a, const Keys &keys, int k) {
    const unsigned product = ((a - 1) & 65535) * keys.key[k] + keys.less_one[k];
    const int difference = product - (product >> 16) * 65537;
    return difference - (difference >> 16) + 1;
}

INLINE void encipher(unsigned &front, unsigned &back, const Keys &keys) {
    unsigned a = __byte_perm(front, 0, 0x01), b = __byte_perm(front, 0, 0x23);
    unsigned c = __byte_perm(back, 0, 0x01), d = __byte_perm(back, 0, 0x23);
    UNROLLED for (int k = 0; k < 48; k += 6) {
        a = times(a, keys, k);
        b += keys.key[k + 1];
        c += keys.key[k + 2];
        d = times(d, keys, k + 3);
        const unsigned e = times(a ^ c, keys, k + 4);
        const unsigned f = times((b ^ d) + e, keys, k + 5), g = e + f, middle = b ^ g;
        a ^= f;
        b = c ^ f;
        c = middle;
        d ^= g;
    }
    front = __byte_perm(times(a, keys, 48), c + keys.key[49], 0x4501);
    back = __byte_perm(b + keys.key[50], times(d, keys, 51), 0x4501);
}

KERNEL(BLOCK)
idea(const unsigned *__restrict__ plain, unsigned *__restrict__ out, Keys keys, int words) {
    const int i = 4 * global_x();
    if (i >= words) return;
    auto blocks = load(plain + i);
    encipher(blocks.at[0], blocks.at[1], keys);
    encipher(blocks.at[2], blocks.at[3], keys);
    store(out + i, blocks);
}

// ---- Black-Scholes

INLINE double normal_share(double x) { return fma(0.5, erf(x * 0.7071067811865476), 0.5); }

// One reciprocal square root serves for a root and a division.
INLINE double call_price(double spot, double strike, double years) {
    constexpr double rate = 0.02, volatility = 0.3, drift = rate + volatility * volatility / 2;
    const double inverse = rsqrt(years), spread = volatility * years * inverse;
    const double d = fma(drift, years, log(spot / strike)) * inverse * (1 / volatility);
    return spot * normal_share(d) - strike * exp(-rate * years) * normal_share(d - spread);
}

KERNEL(BLOCK)
black_scholes(const double *__restrict__ spot, const double *__restrict__ strike,
              const double *__restrict__ years, double *__restrict__ out, int n) {
    const int i = 2 * global_x();
    if (i >= n) return;
    const auto s = load(spot + i), k = load(strike + i), t = load(years + i);
    Wide<double> prices;
    UNROLLED for (int e = 0; e < 2; ++e) prices.at[e] = call_price(s.at[e], k.at[e], t.at[e]);
    store(out + i, prices);
}

// ---- The nearest centre

constexpr int DIMENSIONS = 8;
constexpr int MOST_CENTRES = 256;
constexpr int POINTS = 4;  // of each thread, which stay in its registers

KERNEL(128)
nearest_centre(const double *__restrict__ points, const double *__restrict__ centres,
               long long *__restrict__ out, int n, int count) {
    constexpr int PAIRS = DIMENSIONS / 2;
    __shared__ Wide<double> staged[MOST_CENTRES * PAIRS];
    const int first = blockIdx.x * 128 * POINTS + threadIdx.x;
    Wide<double> own[POINTS][PAIRS];
    double least[POINTS];
    int best[POINTS] = {};
    UNROLLED for (int p = 0; p < POINTS; ++p) {
        const double *point = points + min(first + 128 * p, n - 1) * DIMENSIONS;
        UNROLLED for (int k = 0; k < PAIRS; ++k) own[p][k] = load(point + 2 * k);
        least[p] = 1e308;
    }
    for (int k = threadIdx.x; k < count * PAIRS; k += 128) staged[k] = load(centres + 2 * k);
    __syncthreads();
#pragma unroll 4
    for (int c = 0; c < count; ++c) {
        double distance[POINTS] = {};
        UNROLLED for (int k = 0; k < PAIRS; ++k) {
            const auto centre = staged[c * PAIRS + k];
            UNROLLED for (int p = 0; p < POINTS; ++p) {
                UNROLLED for (int e = 0; e < 2; ++e) {
                    const double step = own[p][k].at[e] - centre.at[e];
                    distance[p] += step * step;
                }
            }
        }
        UNROLLED for (int p = 0; p < POINTS; ++p)
            if (distance[p] < least[p]) best[p] = c, least[p] = distance[p];
    }
    UNROLLED for (int p = 0; p < POINTS; ++p)
        if (first + 128 * p < n) out[first + 128 * p] = best[p];
}

// ---- Transpose

constexpr int TRANSPOSED_SIDE = 64;
constexpr int TRANSPOSING_ROWS = 16;  // of threads

// Both sides are coalesced, through a tile whose padding keeps a column in different banks.
KERNEL(TRANSPOSED_SIDE * TRANSPOSING_ROWS)
transpose(const double *__restrict__ a, double *__restrict__ out, int rows, int columns,
          int pitch) {
    __shared__ double tile[TRANSPOSED_SIDE][TRANSPOSED_SIDE + 1];
    const int top = blockIdx.x * TRANSPOSED_SIDE, left = blockIdx.y * TRANSPOSED_SIDE;
    const int x = threadIdx.x;
    UNROLLED for (int k = 0; k < TRANSPOSED_SIDE; k += TRANSPOSING_ROWS) {
        const int y = k + threadIdx.y;
        tile[y][x] = a[min(top + y, rows - 1) * columns + min(left + x, columns - 1)];
    }
    __syncthreads();
    UNROLLED for (int k = 0; k < TRANSPOSED_SIDE; k += TRANSPOSING_ROWS) {
        const int y = k + threadIdx.y;
        if (left + y < columns && top + x < rows) out[(left + y) * pitch + top + x] = tile[x][y];
    }
}
