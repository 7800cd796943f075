#include "block_sum.cuh"

__global__ void sum_by_block(const T *x, T *sums, long n) {
    T sum = 0;
    for (long i = (long)blockIdx.x * BLOCK + threadIdx.x; i < n; i += (long)gridDim.x * BLOCK) sum += x[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
