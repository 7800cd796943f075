#include "rows.cuh"

__device__ float sum_of_squares(const Row &row, const T *x) {
    return sum_of(row, x, [](float value) { return value * value; });
}

__device__ float scale_for(float squares, Index n, float eps) { return rsqrtf(squares / n + eps); }

__device__ void store_batch(const Row &row, const W *weight, T *y, Index at, const float *values, float scale) {
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        float result[VEC];
        row.load_shared_row(weight, row.item(at, i), result);
#pragma unroll
        for (int j = 0; j < VEC; j++) result[j] *= values[i * VEC + j] * scale;
        row.store(y, row.item(at, i), result);
    }
}

__device__ void normalize(const Row &row, const T *x, const W *weight, T *y, float scale) {
    for (Index at = row.first(); at < row.length; at += row.step()) {
        float values[BATCH];
        row.load<ITEMS>(x, row.start, at, 0, values);
        store_batch(row, weight, y, at, values, scale);
    }
}

// Each kernel is a template, so that a candidate compiles only those that it launches.

// A row is one batch for each of its threads, and is read once.
template <typename U>
__global__ void __launch_bounds__(1024)
in_registers(const U *__restrict__ x, const W *__restrict__ weight, U *__restrict__ y, double eps, Index m, Index n) {
    const Row row(m, n);
    float values[BATCH], squares = 0;
    row.load<ITEMS>(x, row.start, row.first(), 0, values);
#pragma unroll
    for (int i = 0; i < BATCH; i++) squares += values[i] * values[i];
    store_batch(row, weight, y, row.first(), values, scale_for(row_sum(squares), n, eps));
}

// A block reads its row twice, the second time from the L2 cache if it fits.
template <typename U>
__global__ void __launch_bounds__(1024)
two_pass(const U *__restrict__ x, const W *__restrict__ weight, U *__restrict__ y, double eps, Index m, Index n) {
    const Row row(m, n);
    normalize(row, x, weight, y, scale_for(sum_of_squares(row, x), n, eps));
}

// For too few rows to fill the GPU: several blocks share each, and meet between two launches.
template <typename U> __global__ void square_parts(const U *__restrict__ x, float *parts, Index m, Index n) {
    const Row row(m, n);
    const float squares = sum_of_squares(row, x);
    if (threadIdx.x == 0) parts[row.index * gridDim.y + blockIdx.y] = squares;
}

template <typename U>
__global__ void normalize_parts(const U *__restrict__ x, const W *__restrict__ weight, U *__restrict__ y, double eps,
                                Index m, Index n, const float *parts) {
    normalize(Row(m, n), x, weight, y, scale_for(sum_of_parts(parts, gridDim.y), n, eps));
}
