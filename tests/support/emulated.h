/* What CUDA C has built in, for a host's C compiler. A group's threads are coroutines, which take
 * turns from one barrier to the next, upwards and downwards in alternate groups. */

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

typedef union { long long integer; double real; void *pointer; } word;
typedef struct __attribute__((aligned(16))) { unsigned x, y, z, w; } uint4;
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))
#define __longlong_as_double(x) ((word){.integer = (x)}).real
#define __double_as_longlong(x) ((word){.real = (x)}).integer
#define __mul64hi(a, b) (long long)(((__int128)(a) * (b)) >> 64)
#define min(a, b) ((a) < (b) ? (a) : (b))
#define atomicMin(at, x) (*(at) = min(*(at), x))
#define atomicCAS __sync_val_compare_and_swap
#define atomicAdd(at, x) ({ __auto_type to = (at); __auto_type old = *to; *to += (x); old; })
#define sincos(x, s, c) (*(s) = sin(x), *(c) = cos(x))
#define sincosf(x, s, c) (*(s) = sinf(x), *(c) = cosf(x))
#define __threadfence()
#define __syncthreads() (waits[threadIdx.x] = __LINE__, swapcontext(threads + threadIdx.x, &host))
#define __syncthreads_or(test) \
    ({ __syncthreads(); votes = 0; __syncthreads(); votes |= (test); __syncthreads(); votes; })
#define __shfl_up_sync(mask, value, gap) ({ \
    __auto_type sent = (value); \
    memcpy(mail + threadIdx.x, &sent, sizeof sent); \
    __syncthreads(); \
    if (threadIdx.x % 32 >= (gap)) memcpy(&sent, mail + threadIdx.x - (gap), sizeof sent); \
    __syncthreads(); \
    sent; })

static bool votes;
static word mail[1024];
static ucontext_t host, threads[1024];
static int waits[1024]; /* the line of each thread's barrier, or 0 when it has ended */
static void (*kernel)(const word *);
static const word *arguments;

static void thread(void) {
    kernel(arguments);
    waits[threadIdx.x] = 0;
}

/* Whether all the threads of each group met at the same barriers. */
bool launch(void (*entry)(const word *), const word *words, int groups, int size, bool barriers) {
    static char stacks[1024][1 << 16];
    kernel = entry, arguments = words, gridDim.x = groups, blockDim.x = size;
    for (blockIdx.x = groups; blockIdx.x--;) {
        for (int k = 0; barriers && k < size; ++k) {
            getcontext(threads + k);
            threads[k].uc_stack = (stack_t){.ss_sp = stacks[k], .ss_size = sizeof stacks[k]};
            threads[k].uc_link = &host;
            makecontext(threads + k, thread, 0);
        }
        do {
            for (int k = 0; k < size; ++k) {
                threadIdx.x = blockIdx.x % 2 ? k : size - 1 - k;
                barriers ? (void)swapcontext(&host, threads + threadIdx.x) : thread();
            }
            for (int k = 1; k < size; ++k)
                if (waits[k] != waits[0]) return false;
        } while (waits[0]);
    }
    return true;
}
