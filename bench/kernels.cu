// The programs as plain CUDA kernels: a thread for each element, 32-bit indices, and no checks.

typedef unsigned char u8;
typedef unsigned short u16;

extern "C" __global__ void sine_cosine(const double *__restrict__ angles, double *out, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double sine, cosine;
    sincos(angles[i], &sine, &cosine);
    out[i] = sine + cosine;
}

extern "C" __global__ void mandelbrot(int *out, int width, int height, double dx, double dy,
                                      int limit) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= height) return;
    const double cx = -2.0 + column * dx, cy = -1.5 + row * dy;
    double x = 0, y = 0;
    int n = 0;
    for (; n < limit && x * x + y * y <= 4.0; ++n) {
        const double next = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next;
    }
    out[row * width + column] = n;
}

template <bool sine> __device__ double integrand(double x, double omega) {
    return pow(x + 1.0, x) * (sine ? sin(omega * x) : cos(omega * x));
}

template <bool sine> __device__ double trapezoid(double omega, int steps) {
    const double dx = 2.0 / steps;
    double total = (integrand<sine>(0.0, omega) + integrand<sine>(2.0, omega)) / 2.0;
    for (int k = 1; k < steps; ++k) total += integrand<sine>(k * dx, omega);
    return total * dx;
}

extern "C" __global__ void fourier(double *out, int n, int steps) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    out[i] = trapezoid<false>(3.141592653589793 * i, steps);
    out[n + i] = trapezoid<true>(3.141592653589793 * i, steps);
}

// 65536 is -1 modulo 65537, so a product is its low half less its high half.
__device__ u16 times(u16 a, u16 b) {
    const unsigned product = (unsigned)a * b, low = product & 65535, high = product >> 16;
    return product ? low - high + (low < high) : 1 - a - b;
}

__device__ u16 swapped(u16 word) { return word << 8 | word >> 8; }

extern "C" __global__ void idea(const ushort4 *__restrict__ plain, const u16 *__restrict__ keys,
                                ushort4 *out, int blocks) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= blocks) return;
    const ushort4 block = plain[i];
    u16 a = swapped(block.x), b = swapped(block.y), c = swapped(block.z), d = swapped(block.w);
    for (int k = 0; k < 48; k += 6) {
        a = times(a, keys[k]);
        b += keys[k + 1];
        c += keys[k + 2];
        d = times(d, keys[k + 3]);
        const u16 e = times(a ^ c, keys[k + 4]);
        const u16 f = times((b ^ d) + e, keys[k + 5]), g = e + f, middle = b ^ g;
        a ^= f;
        b = c ^ f;
        c = middle;
        d ^= g;
    }
    out[i] = make_ushort4(swapped(times(a, keys[48])), swapped(c + keys[49]),
                          swapped(b + keys[50]), swapped(times(d, keys[51])));
}

extern "C" __global__ void life(const u8 *__restrict__ grid, u8 *following, int width, int height) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int left = (x ? x : width) - 1, right = x + 1 < width ? x + 1 : 0;
    const u8 *up = grid + ((y ? y : height) - 1) * width, *row = grid + y * width;
    const u8 *down = grid + (y + 1 < height ? y + 1 : 0) * width;
    const int count = up[left] + up[x] + up[right] + row[left] + row[right] + down[left] +
                      down[x] + down[right];
    following[y * width + x] = (count | row[x]) == 3;
}
