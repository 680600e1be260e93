// The algorithms of workgroups.py as a CUDA programmer would write them, with constant shapes.

extern "C" __global__ void tiled_product(
    const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c,
    int rows, int inner, int columns) {
    constexpr int SIDE = 16;
    __shared__ float left[SIDE][SIDE], right[SIDE][SIDE];
    const int y = threadIdx.y, x = threadIdx.x;
    const int i = blockIdx.y * SIDE + y, j = blockIdx.x * SIDE + x;
    float total = 0;
    for (int start = 0; start < inner; start += SIDE) {
        left[y][x] = i < rows && start + x < inner ? a[i * inner + start + x] : 0;
        right[y][x] = start + y < inner && j < columns ? b[(start + y) * columns + j] : 0;
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SIDE; ++k) total += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (i < rows && j < columns) c[i * columns + j] = total;
}

extern "C" __global__ void tree_sums(const float *__restrict__ a, float *__restrict__ sums, int n) {
    constexpr int SIZE = 256;
    __shared__ float part[SIZE];
    const int t = threadIdx.x, i = blockIdx.x * SIZE + t;
    part[t] = i < n ? a[i] : 0;
    __syncthreads();
#pragma unroll
    for (int gap = SIZE / 2; gap > 0; gap /= 2) {
        if (t < gap) part[t] += part[t + gap];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}

extern "C" __global__ void tiled_transpose(
    const float *__restrict__ a, float *__restrict__ out, int rows, int columns) {
    constexpr int SIDE = 32, HEIGHT = 8;
    __shared__ float tile[SIDE][SIDE + 1];
    const int y = threadIdx.y, x = threadIdx.x;
#pragma unroll
    for (int k = 0; k < SIDE; k += HEIGHT) {
        const int i = blockIdx.y * SIDE + y + k, j = blockIdx.x * SIDE + x;
        if (i < rows && j < columns) tile[y + k][x] = a[i * columns + j];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < SIDE; k += HEIGHT) {
        const int i = blockIdx.y * SIDE + x, j = blockIdx.x * SIDE + y + k;
        if (i < rows && j < columns) out[j * rows + i] = tile[x][y + k];
    }
}
