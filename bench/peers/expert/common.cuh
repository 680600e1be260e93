// What the expert's kernels share. plans.py launches them, and reads their `constexpr int`s.

constexpr int BLOCK = 256;  // threads, unless a kernel says otherwise

// It takes the threads of a block, and may take the blocks that must fit on a multiprocessor.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

constexpr unsigned WARP = ~0u;  // the mask of all its lanes

INLINE int global_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int clamped(int x, int low, int high) { return min(max(x, low), high); }

// Neighbouring elements that one instruction loads or stores.
template <typename T, int N = 16 / sizeof(T)> struct __align__(N * sizeof(T)) Wide {
    T at[N];
};

template <int N = 0, typename T> INLINE auto load(const T *from) {
    return *reinterpret_cast<const Wide<T, N ? N : 16 / sizeof(T)> *>(from);
}

template <typename T, int N> INLINE void store(T *to, const Wide<T, N> &values) {
    *reinterpret_cast<Wide<T, N> *>(to) = values;
}

INLINE void prefetch(const void *at) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
#endif
}

// Each run of so many lanes gets its own sum.
template <int LANES = 32> INLINE double sum_of_lanes(double x) {
    UNROLLED for (int apart = LANES / 2; apart; apart /= 2) x += __shfl_xor_sync(WARP, x, apart);
    return x;
}
