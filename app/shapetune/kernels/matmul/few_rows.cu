// For a flat a, down to a vector: a block makes ROWS rows of a narrow strip of c. Its threads stand side by side
// over the strip, VEC columns each, and the blockDim.y lines of them share out k. n is a multiple of VEC.
#include "vector.cuh"

constexpr int THREADS = 512;

template <int ROWS, int VEC>
__global__ void __launch_bounds__(THREADS)
few_rows(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, int m, int n, int k) {
    const int width = blockDim.x * VEC, strips = (n - 1) / width + 1;
    const Index top = (Index)(blockIdx.x / strips) * ROWS, left = (Index)(blockIdx.x % strips) * width;
    const Index column = left + threadIdx.x * VEC;

    Wide sums[ROWS][VEC] = {};
    if (column < n) {
#pragma unroll 4
        for (Index p = threadIdx.y; p < k; p += blockDim.y) {
            const Vector<T, VEC> run = Vector<T, VEC>::load(b + p * n + column);
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                // Past the last row it is computed again, and not stored.
                const Wide factor = Wide(a[(top + i < m ? top + i : m - 1) * k + p]);
#pragma unroll
                for (int j = 0; j < VEC; j++) sums[i][j] += factor * Wide(run.items[j]);
            }
        }
    }

    __shared__ Wide lines[THREADS * VEC];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
#pragma unroll
        for (int j = 0; j < VEC; j++) lines[thread * VEC + j] = sums[i][j];
        __syncthreads();
        if (thread < width && top + i < m && left + thread < n) {
            Wide sum = 0;
            for (int line = 0; line < blockDim.y; line++) sum += lines[line * width + thread];
            c[(top + i) * n + left + thread] = T(sum);
        }
        __syncthreads();
    }
}
