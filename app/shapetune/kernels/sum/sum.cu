#include "rows.cuh"

// Writes one sum for each block that shares a row: the result itself, or float parts for `add_parts`.
template <typename Sum>
__global__ void __launch_bounds__(512) sum_rows(const T *__restrict__ x, Sum *__restrict__ sums, Index m, Index n) {
    const Row row(m, n);
    const float sum = sum_of(row, x, [](float value) { return value; });
    if (threadIdx.x == 0 && row.index < m) sums[row.index * gridDim.y + blockIdx.y] = Sum(sum);
}

// A second launch, since atomic adds would round differently from one call to the next.
__global__ void add_parts(const float *parts, T *y, int count) {
    const float sum = sum_of_parts(parts, count);
    if (threadIdx.x == 0) y[blockIdx.x] = T(sum);
}
