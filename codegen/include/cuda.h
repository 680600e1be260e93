typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned short f16;
typedef float f32;
typedef double f64;
typedef struct { f32 real, imag; } c64;
typedef struct { f64 real, imag; } c128;

#define LG_KERNEL extern "C" __global__ void __launch_bounds__(256)
#define LG_KERNEL_OF(lanes, groups) extern "C" __global__ void __launch_bounds__(lanes, groups)
#define LG_KERNEL_FOR(lanes) extern "C" __global__ void __launch_bounds__(lanes)
#define LG_FUNCTION static __device__ __forceinline__
#define LG_RARE static __device__ __noinline__
#define LG_GLOBAL
#define LG_RESTRICT __restrict__
#define LG_INF __longlong_as_double(0x7ff0000000000000LL)
#define LG_NAN __longlong_as_double(0x7ff8000000000000LL)
#define LG_BITS(x) __double_as_longlong(x)
#define LG_FROM_BITS(x) __longlong_as_double(x)
#define LG_MUL_HIGH(a, b) __mul64hi(a, b)
#define LG_OPAQUE(x) (x)
#define LG_PRAGMA(text) _Pragma(#text)
#define LG_UNROLL LG_PRAGMA(unroll)
#define LG_UNROLL_BY(n) LG_PRAGMA(unroll n)
#define LG_LOAD(word) (*(volatile u32 *)(word))
#define LG_LOWER(word, value) if (LG_LOAD(word) > (value)) atomicMin(word, value)
#define LG_SWAP32 atomicCAS
#define LG_SWAP64 atomicCAS
#define LG_ADD32 atomicAdd
#define LG_ADD64 atomicAdd
#define LG_ADD_REAL atomicAdd
#define LG_FENCE __threadfence()
#define LG_SCAN_SLOTS(lanes) 32
#define LG_FROM_BELOW(x, gap) __shfl_up_sync(0xffffffff, x, gap)

/* Neighbouring threads take neighbouring items, one at a time. */
#define LG_GROUP blockIdx.x
#define LG_GROUPS gridDim.x
#define LG_BEGIN ((i64)blockIdx.x * blockDim.x + threadIdx.x)
#define LG_END lg_items
#define LG_RUN(row, rest) 1
#define LG_STRIDE(run) ((i64)gridDim.x * blockDim.x)

#define LG_SHARED __shared__
#define LG_SHARED_SPACE
#define LG_ALIGNED __align__(16)
#define LG_LANE threadIdx.x
#define LG_LANES 256
#define LG_MOST_LANES 256
#define LG_BARRIER __syncthreads()
#define LG_GROUP_BARRIER __syncthreads()
#define LG_VOTES
#define LG_ANY(test) __syncthreads_or(test)

/* Where a group takes consecutive items, its share is a whole number of tiles. */
#define LG_TILES lg_quotient((lg_items + LG_LANES - 1) / LG_LANES + LG_GROUPS - 1, LG_GROUPS)
#define LG_SHARE(end) min((LG_GROUP + (end)) * LG_TILES * LG_LANES, lg_items)
/* The threads' local arrays are interleaved. */
#define LG_SLAB_STEP LG_STRIDE(1)
#define LG_SLAB(T, offset, size) (LG_GLOBAL T *)(lg_slab + (offset) * LG_SLAB_STEP) + LG_BEGIN
