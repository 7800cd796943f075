// For a narrow b, down to a vector: a warp walks one row of a, and makes COLUMNS elements of c.
#include "vector.cuh"

template <int COLUMNS>
__global__ void warp_rows(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, int m, int n, int k) {
    const size_t warp = (size_t)blockIdx.x * blockDim.y + threadIdx.y, strips = (n - 1) / COLUMNS + 1;
    const size_t row = warp / strips, left = warp % strips * COLUMNS;
    if (row >= m) return;

    Wide sums[COLUMNS] = {};
#pragma unroll 4
    for (size_t p = threadIdx.x; p < k; p += 32) {
        Wide factor = (Wide)a[row * k + p];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            if (left + j < n) sums[j] += factor * (Wide)b[TRANSPOSED ? (left + j) * k + p : p * n + left + j];
    }
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) {
        for (int offset = 16; offset; offset /= 2) sums[j] += __shfl_down_sync(~0u, sums[j], offset);
        if (threadIdx.x == 0 && left + j < n) c[row * n + left + j] = (T)sums[j];
    }
}
