// One step of each time loop, with a thread for each element, in blocks of 32 x 8.

constexpr int WARPS = 8;

// Returns by how much the thread's element changed.
__device__ double relax(const double *__restrict__ u, double *__restrict__ v, int side) {
    const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * WARPS + threadIdx.y;
    if (x < 1 || x >= side - 1 || y < 1 || y >= side - 1) return 0;
    const int at = y * side + x;
    const double next = 0.25 * (u[at - side] + u[at + side] + u[at - 1] + u[at + 1]);
    v[at] = next;
    return __dsub_rn(next, u[at]);
}

// The result is in the block's first thread.
template <typename Combine> __device__ double over_block(double x, Combine combine) {
    __shared__ double partial[WARPS];
    for (int apart = 16; apart; apart /= 2) x = combine(x, __shfl_xor_sync(~0u, x, apart));
    if (threadIdx.x == 0) partial[threadIdx.y] = x;
    __syncthreads();
    if (threadIdx.x + threadIdx.y == 0)
        for (int k = 1; k < WARPS; ++k) x = combine(x, partial[k]);
    return x;
}

extern "C" __global__ void swap(const double *u, double *v, int side) { relax(u, v, side); }

// Steps take turns at two results, and each clears the other's, which saves a launch.
extern "C" __global__ void until_sum(const double *u, double *v, double *changes, int turn,
                                     int side) {
    const double step = relax(u, v, side);
    const double sum = over_block(step * step, [](double a, double b) { return a + b; });
    if (threadIdx.x + threadIdx.y) return;
    atomicAdd(changes + turn, sum);
    if (blockIdx.x + blockIdx.y == 0) changes[1 - turn] = 0;
}

// Doubles that are not negative sort as their bits do.
extern "C" __global__ void until_maximum(const double *u, double *v, long long *changes, int turn,
                                         int side) {
    const double step = fabs(relax(u, v, side));
    const double most = over_block(step, [](double a, double b) { return fmax(a, b); });
    if (threadIdx.x + threadIdx.y) return;
    atomicMax(changes + turn, __double_as_longlong(most));
    if (blockIdx.x + blockIdx.y == 0) changes[1 - turn] = 0;
}
