// CUDA's driver and what CUDA C++ has built in, for a host's compiler. The kernels are compiled
// into the same library. A block's threads are coroutines, which take turns at barriers and
// shuffles.

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <tuple>

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))
#define __ldcs(at) (*(at))
#define __dmul_rn(a, b) (double(a) * (b))

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
static double rsqrt(double x) { return 1 / sqrt(x); }
template <typename T> static void atomicAdd(T *at, T x) { *at += x; }

static unsigned long joined(unsigned low, unsigned high) { return (unsigned long)high << 32 | low; }
static unsigned __funnelshift_l(unsigned low, unsigned high, int by) {
    return joined(low, high) << by >> 32;
}
static unsigned __funnelshift_r(unsigned low, unsigned high, int by) {
    return joined(low, high) >> by;
}
static unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned result = 0;
    for (int k = 0; k < 4; ++k)
        result |= (joined(low, high) >> 8 * (picks >> 4 * k & 7) & 255) << 8 * k;
    return result;
}

namespace emulated {

struct Barrier { unsigned waiting, passed; };

static ucontext_t host, threads[1024];
static Barrier block, warps[32];
static unsigned own, size;
static bool ended[1024], progressed;
static std::function<void()> kernel;

static void wait(Barrier &barrier, unsigned parties) {
    const unsigned before = barrier.passed;
    progressed = true;
    if (++barrier.waiting == parties) barrier = {0, before + 1};
    while (barrier.passed == before) swapcontext(threads + own, &host);
}

template <typename T> static T shuffle(T x, unsigned lane) {
    static T offered[2][1024];
    T *turn = offered[warps[own / 32].passed % 2];
    turn[own] = x;
    wait(warps[own / 32], 32);
    return lane < 32 ? turn[own / 32 * 32 + lane] : x;
}

// Whether all its threads ended. They take their turns upwards and downwards in alternate blocks.
static bool run_block() {
    static char stacks[1024][1 << 15];
    block = {};
    for (own = 0; own < size; ++own) {
        getcontext(threads + own);
        threads[own].uc_stack = {stacks[own], 0, sizeof stacks[own]};
        threads[own].uc_link = &host;
        makecontext(threads + own, [] { kernel(), ended[own] = progressed = true; }, 0);
        ended[own] = false, warps[own / 32] = {};
    }
    for (unsigned left = size; left;) {
        progressed = false;
        for (unsigned k = 0; k < size; ++k) {
            own = (blockIdx.x + blockIdx.y) % 2 ? k : size - 1 - k;
            if (ended[own]) continue;
            threadIdx = {own % blockDim.x, own / blockDim.x, 0};
            swapcontext(&host, threads + own);
            left -= ended[own];
        }
        if (!progressed) return false;
    }
    return true;
}

template <typename T> static T argument(const char *packed, size_t &at) {
    T value;
    at = (at + alignof(T) - 1) / alignof(T) * alignof(T);
    memcpy(&value, packed + at, sizeof value);
    at += sizeof value;
    return value;
}

// Makes the function the next to be run, and returns how many bytes its arguments take.
template <typename... T> static size_t bind(void (*function)(T...), const char *packed) {
    size_t at = 0;
    const std::tuple<T...> values{argument<T>(packed, at)...};
    kernel = [=] { std::apply(function, values); };
    return at;
}

}  // namespace emulated

#define __syncthreads() emulated::wait(emulated::block, emulated::size)
#define __syncwarp() emulated::wait(emulated::warps[emulated::own / 32], 32)
#define __shfl_sync(mask, x, lane) emulated::shuffle(x, lane)
#define __shfl_up_sync(mask, x, by) emulated::shuffle(x, emulated::own % 32 - (by))
#define __shfl_down_sync(mask, x, by) emulated::shuffle(x, emulated::own % 32 + (by))
#define __shfl_xor_sync(mask, x, bits) emulated::shuffle(x, emulated::own % 32 ^ (bits))

// Follows the kernels, once for each.
#define ENTRY(name) \
    extern "C" size_t bind_##name(const char *packed) { return emulated::bind(name, packed); }

extern "C" {

enum { INVALID_VALUE = 1, NOT_FOUND = 500, LAUNCH_FAILED = 719 };

int cuInit() { return 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuStreamCreate() { return 0; }
int cuStreamSynchronize() { return 0; }
int cuStreamQuery() { return 0; }

// As floats, fresh bytes are not numbers.
int cuMemAlloc_v2(void **memory, size_t bytes) {
    memset(*memory = malloc(bytes), 255, bytes);
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

// The words of a CUDA_MEMCPY2D. An end's third says whether its address is the fourth or the fifth.
int cuMemcpy2DAsync_v2(const size_t *words) {
    const auto row = [](const size_t *end, size_t k) {
        return (char *)end[2 + int(end[2])] + k * end[6];
    };
    for (size_t k = 0; k < words[15]; ++k) memcpy(row(words + 7, k), row(words, k), words[14]);
    return 0;
}

// A module is this library's handle.
int cuModuleGetFunction(void **function, void *module, const char *name) {
    char symbol[100] = "bind_";
    return (*function = dlsym(module, strcat(symbol, name))) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(size_t (*bind)(void *), unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned, unsigned, void *, void **, void **extra) {
    if (bind(extra[1]) != *(size_t *)extra[3]) return INVALID_VALUE;
    gridDim = {x, y, z}, blockDim = {width, height, 1}, emulated::size = width * height;
    for (unsigned k = x * y * z; k--;) {
        blockIdx = {k % x, k / x % y, k / x / y};
        if (!emulated::run_block()) return LAUNCH_FAILED;
    }
    return 0;
}
}
