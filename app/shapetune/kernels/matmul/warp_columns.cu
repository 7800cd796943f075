// For a flat a and a transposed b, as in a decoder's linear layer: a warp walks one column of b, which lies along k,
// and makes ROWS elements of c from it. k is a multiple of VEC.
#include "vector.cuh"

template <int ROWS, int VEC>
__global__ void warp_columns(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, int m, int n, int k) {
    typedef Vector<T, VEC> Run;
    // Warps that share a column are neighbours, so that it comes from memory once.
    const Index warp = (Index)blockIdx.x * blockDim.y + threadIdx.y, bands = (m - 1) / ROWS + 1;
    const Index column = warp / bands, top = warp % bands * ROWS;
    if (column >= n) return;

    Wide sums[ROWS] = {};
#pragma unroll 4
    for (Index p = threadIdx.x * VEC; p < k; p += 32 * VEC) {
        const Run right = Run::load(b + column * k + p);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            // Past the last row it is computed again, and not stored.
            const Run left = Run::load(a + (top + i < m ? top + i : m - 1) * k + p);
#pragma unroll
            for (int j = 0; j < VEC; j++) sums[i] += Wide(left.items[j]) * Wide(right.items[j]);
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        for (int offset = 16; offset; offset /= 2) sums[i] += __shfl_down_sync(~0u, sums[i], offset);
        if (threadIdx.x == 0 && top + i < m) c[(top + i) * n + column] = T(sums[i]);
    }
}
