/* What comes before a hand-written C kernel: OpenCL's functions, by which an item finds its place. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Older compilers would take a function from a forgotten header to return an int. */
#pragma GCC diagnostic error "-Wimplicit-function-declaration"

typedef union { long long integer; double real; void *pointer; } lg_argument;

static _Thread_local long long lg_grid[3], lg_block[3], lg_group_id[3], lg_local_id[3];

static inline long long get_num_groups(int axis) { return lg_grid[axis]; }
static inline long long get_local_size(int axis) { return lg_block[axis]; }
static inline long long get_group_id(int axis) { return lg_group_id[axis]; }
static inline long long get_local_id(int axis) { return lg_local_id[axis]; }
static inline long long get_global_size(int axis) { return lg_grid[axis] * lg_block[axis]; }
static inline long long get_global_id(int axis) {
    return lg_group_id[axis] * lg_block[axis] + lg_local_id[axis];
}

#define LG_EACH(axis) \
    for (lg_local_id[axis] = 0; lg_local_id[axis] < lg_block[axis]; ++lg_local_id[axis])

/* The function of one block. Its arguments are the shapes of the grid and of a block, and then
 * `count` for the call, which finds them in a copy that no store can change. */
#define LG_BY_HAND(name, count, call)                               \
    void name(const lg_argument *lg_given, long long lg_number) {   \
        lg_argument lg_words[count + 1];                            \
        for (int lg_k = 0; lg_k < count; ++lg_k)                    \
            lg_words[lg_k] = lg_given[6 + lg_k];                    \
        for (int lg_k = 0; lg_k < 3; ++lg_k) {                      \
            lg_grid[lg_k] = lg_given[lg_k].integer;                 \
            lg_block[lg_k] = lg_given[3 + lg_k].integer;            \
            lg_group_id[lg_k] = lg_number % lg_grid[lg_k];          \
            lg_number /= lg_grid[lg_k];                             \
        }                                                           \
        LG_EACH(2) LG_EACH(1) LG_EACH(0) call;                      \
    }
