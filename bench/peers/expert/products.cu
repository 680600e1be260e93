// Products of matrices. Panels of both operands pass through shared memory, and each thread keeps a
// tile of the result in registers.

// DEPTH terms for each of WIDTH rows or columns of the result, on their way to shared memory.
// `extent` is how many of those the operand has. If ALONG, a row's terms are adjacent in memory.
template <typename T, int WIDTH, int DEPTH, int THREADS, bool ALONG> struct Panel {
    static constexpr int N = 16 / sizeof(T), RUNS = DEPTH / N, LOADS = WIDTH * RUNS / THREADS;
    static_assert(WIDTH * RUNS % THREADS == 0, "each thread has as many loads");

    // The padding and the order of the terms keep both kinds of store free of bank conflicts.
    typedef T Shared[DEPTH][WIDTH + 128 / sizeof(T) / RUNS];
    static INLINE int line_of(int term) { return term % N * RUNS + term / N; }

    const T *operand;
    int first, extent, terms;
    Wide<T> held[LOADS];

    INLINE bool is_aligned() const { return terms % DEPTH == 0 && (ALONG || extent % N == 0); }

    static INLINE int term_of(int piece) { return ALONG ? piece % RUNS * N : piece / (WIDTH / N); }
    static INLINE int place_of(int piece) { return ALONG ? piece / RUNS : piece % (WIDTH / N) * N; }

    // What lies beyond the extent is a copy of what does not, and its results are not stored.
    INLINE T element(int place, int term) const {
        place = min(place, extent - 1);
        return term < terms ? operand[ALONG ? place * terms + term : term * extent + place] : 0;
    }

    template <bool ALIGNED> INLINE void fetch(int start, int thread) {
        UNROLLED for (int k = 0; k < LOADS; ++k) {
            const int piece = thread + k * THREADS;
            const int term = term_of(piece), place = first + place_of(piece);
            if (ALIGNED) {
                const T *at = ALONG ? operand + (min(place, extent - 1) * terms + term)
                                    : operand + (term * extent + min(place, extent - N));
                held[k] = load(at + (ALONG ? start : start * extent));
            } else {
                UNROLLED for (int e = 0; e < N; ++e)
                    held[k].at[e] = ALONG ? element(place, start + term + e)
                                          : element(place + e, start + term);
            }
        }
    }

    INLINE void put(Shared &shared, int thread) const {
        UNROLLED for (int k = 0; k < LOADS; ++k) {
            const int term = term_of(thread + k * THREADS), place = place_of(thread + k * THREADS);
            if (ALONG) {
                UNROLLED for (int e = 0; e < N; ++e)
                    shared[e * RUNS + term / N][place] = held[k].at[e];
            } else {
                store(&shared[line_of(term)][place], held[k]);
            }
        }
    }
};

// Calls `use` on each pair of panels, while the next pair is in flight.
template <int DEPTH, bool ALIGNED, typename A, typename B, typename Use>
INLINE void over_panels(A a, B b, typename A::Shared *left, typename B::Shared *right, Use use) {
    const int thread = threadIdx.x;
    a.template fetch<ALIGNED>(0, thread), b.template fetch<ALIGNED>(0, thread);
    for (int start = 0, turn = 0; start < a.terms; start += DEPTH, turn ^= 1) {
        a.put(left[turn], thread), b.put(right[turn], thread);
        __syncthreads();
        const int next = start + DEPTH < a.terms ? start + DEPTH : start;
        a.template fetch<ALIGNED>(next, thread), b.template fetch<ALIGNED>(next, thread);
        use(left[turn], right[turn]);
    }
}

template <int DEPTH, typename A, typename B, typename Use>
INLINE void over_panels(A a, B b, Use use) {
    __shared__ __align__(16) typename A::Shared left[2];
    __shared__ __align__(16) typename B::Shared right[2];
    if (a.is_aligned() && b.is_aligned()) over_panels<DEPTH, true>(a, b, left, right, use);
    else over_panels<DEPTH, false>(a, b, left, right, use);
}

// ---- On the ordinary units

// The threads are 16 x 16, and a warp's are 4 x 8. A thread's rows and columns are in runs of 16
// bytes, so that it reads each run with one instruction. `out` gets finish(the sum over add).
template <int HEIGHT, int WIDTH, int DEPTH, bool B_ALONG, typename T, typename Add, typename Finish>
INLINE void tiled(const T *a, const T *b, T *out, int rows, int columns, int terms, Add add,
                  Finish finish) {
    constexpr int N = 16 / sizeof(T), DOWN = HEIGHT / 16 / N, ACROSS = WIDTH / 16 / N;
    const int top = blockIdx.y * HEIGHT, left = blockIdx.x * WIDTH;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int y = N * (warp / 2 * 4 + lane / 8), x = N * (warp % 2 * 8 + lane % 8);
    Wide<T> totals[DOWN * N][ACROSS] = {};
    typedef Panel<T, HEIGHT, DEPTH, 256, true> A;
    typedef Panel<T, WIDTH, DEPTH, 256, B_ALONG> B;
    over_panels<DEPTH>(
        A{a, top, rows, terms}, B{b, left, columns, terms},
        [&](const typename A::Shared &as, const typename B::Shared &bs) {
            UNROLLED for (int k = 0; k < DEPTH; ++k) {
                Wide<T> down[DOWN], across[ACROSS];
                UNROLLED for (int i = 0; i < DOWN; ++i) down[i] = load(&as[k][16 * N * i + y]);
                UNROLLED for (int j = 0; j < ACROSS; ++j) across[j] = load(&bs[k][16 * N * j + x]);
                UNROLLED for (int i = 0; i < DOWN * N; ++i)
                    UNROLLED for (int j = 0; j < ACROSS * N; ++j)
                        add(totals[i][j / N].at[j % N], down[i / N].at[i % N],
                            across[j / N].at[j % N]);
            }
        });
    UNROLLED for (int i = 0; i < DOWN * N; ++i) {
        UNROLLED for (int j = 0; j < ACROSS; ++j) {
            const int row = top + i / N * 16 * N + y + i % N, column = left + 16 * N * j + x;
            if (row >= rows || column >= columns) continue;
            UNROLLED for (T &total : totals[i][j].at) total = finish(total);
            T *to = out + row * columns + column;
            if (columns % N == 0) {
                store(to, totals[i][j]);
            } else {
                UNROLLED for (int e = 0; e < N; ++e)
                    if (column + e < columns) to[e] = totals[i][j].at[e];
            }
        }
    }
}

constexpr int PRODUCT_HEIGHT = 128;
constexpr int PRODUCT_WIDTH = 128;
constexpr int PRODUCT_DEPTH = 16;
constexpr int PRODUCT_BLOCKS = 2;  // on each multiprocessor

KERNEL(256, PRODUCT_BLOCKS)
matrix_product(const float *__restrict__ a, const float *__restrict__ b, float *out, int rows,
               int columns, int terms) {
    tiled<PRODUCT_HEIGHT, PRODUCT_WIDTH, PRODUCT_DEPTH, false>(
        a, b, out, rows, columns, terms, [](float &total, float x, float y) { total += x * y; },
        [](float total) { return total; });
}

constexpr int DISTANCES_HEIGHT = 128;
constexpr int DISTANCES_WIDTH = 64;
constexpr int DISTANCES_BLOCKS = 2;

KERNEL(256, DISTANCES_BLOCKS)
distances(const double *__restrict__ a, const double *__restrict__ b, double *out, int rows,
          int columns, int terms) {
    tiled<DISTANCES_HEIGHT, DISTANCES_WIDTH, 8, true>(
        a, b, out, rows, columns, terms,
        [](double &total, double x, double y) { total += (x - y) * (x - y); },
        [](double total) { return sqrt(total); });
}

// ---- On the matrix units, which take doubles at full precision

// A warp adds the product of 16 x 4 by 4 x 8. With g = lane / 4 and t = lane % 4, a lane has the
// rows g and g + 8 of term t, column g of that term, and the columns 2t and 2t + 1 of its rows'
// sums.
INLINE void multiply_add(double (&sums)[4], double upper, double lower, double b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(upper), "d"(lower), "d"(b));
#else
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (int k = 0; k < 4; ++k) {
        const auto term = [k](double x, int quad) { return __shfl_sync(WARP, x, 4 * quad + k); };
        const double row[] = {term(upper, g), term(lower, g)};
        const double column[] = {term(b, 2 * t), term(b, 2 * t + 1)};
        for (int e = 0; e < 4; ++e) sums[e] += row[e / 2] * column[e % 2];
    }
#endif
}

// A block's tile is shared by 2 x 2 warps. The heights are those that spread best over an H200.
constexpr int UPDATE_WIDTH = 64;
constexpr int GEMM_HEIGHT = 64;
constexpr int SYRK_HEIGHT = 128;

// c = beta c + alpha a b, for the columns up to `diagonal` beyond each row.
template <int HEIGHT, bool B_ALONG>
INLINE void update(double alpha, double beta, const double *a, const double *b, double *c, int rows,
                   int columns, int terms, int diagonal) {
    constexpr int DOWN = HEIGHT / 2 / 16, ACROSS = 4, DEPTH = 8;
    const int top = blockIdx.y * HEIGHT, left = blockIdx.x * UPDATE_WIDTH;
    if (left >= top + HEIGHT + diagonal) return;
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int y = warp / 2 * HEIGHT / 2, x = warp % 2 * 32;
    double sums[DOWN][ACROSS][4] = {};
    typedef Panel<double, HEIGHT, DEPTH, 128, true> A;
    typedef Panel<double, UPDATE_WIDTH, DEPTH, 128, B_ALONG> B;
    over_panels<DEPTH>(
        A{a, top, rows, terms}, B{b, left, columns, terms},
        [&](const typename A::Shared &as, const typename B::Shared &bs) {
            UNROLLED for (int k = 0; k < DEPTH; k += 4)
                UNROLLED for (int i = 0; i < DOWN; ++i)
                    UNROLLED for (int j = 0; j < ACROSS; ++j)
                        multiply_add(sums[i][j], as[k + t][y + 16 * i + g],
                                     as[k + t][y + 16 * i + 8 + g], bs[k + t][x + 8 * j + g]);
        });
    // A row's elements are all loaded before any is stored, so that the loads overlap.
    UNROLLED for (int i = 0; i < 2 * DOWN; ++i) {
        const int row = top + y + 8 * i + g;
        const int end = row < rows ? min(columns, row + diagonal + 1) : 0;
        const auto column = [&](int j) { return left + x + j / 2 * 8 + 2 * t + j % 2; };
        double old[2 * ACROSS];
        UNROLLED for (int j = 0; j < 2 * ACROSS; ++j)
            old[j] = column(j) < end ? c[row * columns + column(j)] : 0;
        UNROLLED for (int j = 0; j < 2 * ACROSS; ++j) {
            const double sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
            if (column(j) < end) c[row * columns + column(j)] = beta * old[j] + alpha * sum;
        }
    }
}

KERNEL(128, 3)
gemm(double alpha, double beta, const double *__restrict__ a, const double *__restrict__ b,
     double *c, int rows, int columns, int terms) {
    update<GEMM_HEIGHT, false>(alpha, beta, a, b, c, rows, columns, terms, columns);
}

// For so many rows of `c`, from row `first`.
KERNEL(128, 2)
syrk(double alpha, double beta, const double *__restrict__ a, double *c, int first, int rows, int n,
     int terms) {
    update<SYRK_HEIGHT, true>(alpha, beta, a + first * terms, a, c + first * n, rows, n, terms,
                              first);
}
