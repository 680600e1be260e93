#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef uint16_t f16;
typedef float f32;
typedef double f64;
typedef struct { f32 real, imag; } c64;
typedef struct { f64 real, imag; } c128;
typedef union { i64 integer; f64 real; void *pointer; } lg_word;

#define LG_KERNEL static inline void
#define LG_FUNCTION static inline
#define LG_GLOBAL
#define LG_RESTRICT restrict
#define LG_INF INFINITY
#define LG_NAN NAN
#define LG_BITS(x) ((lg_word){.real = (x)}).integer
#define LG_FROM_BITS(x) ((lg_word){.integer = (x)}).real
#define LG_MUL_HIGH(a, b) (i64)(((__int128)(a) * (b)) >> 64)
#define LG_LOAD(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define LG_LOWER(word, value)                                                                 \
    for (u32 old = LG_LOAD(word); old > (value) &&                                            \
         !__atomic_compare_exchange_n(word, &old, value, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED);)
#define LG_SWAP32 __sync_val_compare_and_swap
#define LG_SWAP64 __sync_val_compare_and_swap
#define LG_ADD32(word, term) __atomic_fetch_add(word, term, __ATOMIC_RELAXED)
#define LG_ADD64 LG_ADD32
#define LG_EXCHANGE(a, b) do { const __auto_type lg_held = a; a = b; b = lg_held; } while (0)

/* These are exact, and so may be instructions even where `-fno-builtin` keeps the others calls. */
#define ceil __builtin_ceil
#define ceilf __builtin_ceilf
#define copysign __builtin_copysign
#define copysignf __builtin_copysignf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define floor __builtin_floor
#define floorf __builtin_floorf
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define rint __builtin_rint
#define rintf __builtin_rintf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define trunc __builtin_trunc
#define truncf __builtin_truncf

#define LG_PRAGMA(words) _Pragma(#words)
#define LG_UNROLL_BY(n) LG_PRAGMA(GCC unroll n)

#ifdef __clang__
#define LG_OPAQUE(x) (x)
#define LG_ROLLED _Pragma("clang loop unroll(disable)")
#define LG_UNROLLED _Pragma("clang loop unroll(full)")
#define LG_APART _Pragma("clang loop vectorize(assume_safety)")
#else
/* If it sees both conversions, GCC makes `(double)(long)x` a `trunc`, which may give -0.0. */
#define LG_OPAQUE(x) ({ __auto_type lg_n = (x); __asm__("" : "+r"(lg_n)); lg_n; })
#define LG_APART _Pragma("GCC ivdep")
#define LG_UNROLLED _Pragma("GCC unroll 16")
#define LG_ROLLED _Pragma("GCC unroll 1") /* or it is unrolled before it could be vectorised */
#endif

/* A group is one call, and takes consecutive items a row at a time. */
#define LG_GROUP lg_group
#define LG_BEGIN lg_begin
#define LG_END lg_end
#define LG_RUN(row, rest) ((row) < (rest) ? (row) : (rest))
#define LG_STRIDE(run) (run)
#define LG_SHARE(end) ((end) ? lg_end : lg_begin)
#define LG_SLAB(T, offset, size) (T *)(lg_slab + (offset))
#define LG_SLAB_STEP 1

#define LG_SHARED
#define LG_LANE 0
#define LG_LANES 1
#define LG_MOST_LANES 1
#define LG_BARRIER
