#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#ifndef LG_FAST
#pragma OPENCL FP_CONTRACT OFF
#endif

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef ushort f16;
typedef float f32;
typedef double f64;
typedef struct { f32 real, imag; } c64;
typedef struct { f64 real, imag; } c128;

#define LG_KERNEL __kernel void
#define LG_FUNCTION static inline
#define LG_GLOBAL __global
#define LG_RESTRICT restrict
#define LG_INF INFINITY
#define LG_NAN NAN
#define LG_BITS(x) as_long(x)
#define LG_FROM_BITS(x) as_double(x)
#define LG_MUL_HIGH(a, b) mul_hi(a, b)
#define LG_LOAD(word) (*(volatile __global u32 *)(word))
#define LG_LOWER(word, value) if (LG_LOAD(word) > (value)) atomic_min(word, value)

/* Neighbouring threads take neighbouring items, one at a time. */
#define LG_GROUP get_group_id(0)
#define LG_BEGIN ((i64)get_global_id(0))
#define LG_END lg_items
#define LG_RUN(row, rest) 1
#define LG_STRIDE(run) ((i64)get_global_size(0))

#define LG_SHARED __local
#define LG_LANE get_local_id(0)
#define LG_LANES get_local_size(0)
#define LG_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
