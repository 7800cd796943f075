#include "rows.cuh"

// Peaks start here rather than at -inf, so that a run of masked elements gives exp(-inf), never exp(NaN).
constexpr float LOWEST = -3.402823466e38f;

struct Summary {
    float peak, total;  // total is the sum of exp(element - peak)
};

__device__ void load_batch(const Row &row, const T *x, Index at, float *values) {
    row.load<ITEMS>(x, row.start, at, __int_as_float(0xff800000), values);  // padded with -inf
}

__device__ void store_batch(const Row &row, T *y, Index at, float *values, float total) {
    const float scale = 1 / total;
#pragma unroll
    for (int i = 0; i < BATCH; i++) values[i] *= scale;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) row.store(y, row.item(at, i), values + i * VEC);
}

__device__ float peak_of(const float *values, float peak) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) peak = fmaxf(peak, values[i]);
    return peak;
}

// In place. Returns their sum.
__device__ float exponentiate(float *values, float peak) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < BATCH; i++) total += values[i] = __expf(values[i] - peak);
    return total;
}

__device__ float row_max(float value) {
    return across_row(value, [](float a, float b) { return fmaxf(a, b); });
}

__device__ Summary across_row(Summary own) {
    const float peak = row_max(own.peak);
    return {peak, row_sum(own.total * __expf(own.peak - peak))};
}

// One pass finds both numbers: the total so far is rescaled whenever the peak rises.
__device__ Summary summarize(const Row &row, const T *x) {
    Summary own = {LOWEST, 0};
    for (Index at = row.first(); at < row.length; at += row.step()) {
        float values[BATCH];
        load_batch(row, x, at, values);
        const float peak = peak_of(values, own.peak);
        own = {peak, own.total * __expf(own.peak - peak) + exponentiate(values, peak)};
    }
    return across_row(own);
}

__device__ void normalize(const Row &row, const T *x, T *y, Summary whole) {
    for (Index at = row.first(); at < row.length; at += row.step()) {
        float values[BATCH];
        load_batch(row, x, at, values);
        exponentiate(values, whole.peak);
        store_batch(row, y, at, values, whole.total);
    }
}

// Each kernel is a template, so that a candidate compiles only those that it launches.

// A row is one batch for each of its threads, and is read once.
template <typename U>
__global__ void __launch_bounds__(1024) in_registers(const U *__restrict__ x, U *__restrict__ y, Index m, Index n) {
    const Row row(m, n);
    float values[BATCH];
    load_batch(row, x, row.first(), values);
    const float total = row_sum(exponentiate(values, row_max(peak_of(values, LOWEST))));
    store_batch(row, y, row.first(), values, total);
}

// A block reads its row twice, the second time from the L2 cache if it fits.
template <typename U>
__global__ void __launch_bounds__(1024) two_pass(const U *__restrict__ x, U *__restrict__ y, Index m, Index n) {
    const Row row(m, n);
    normalize(row, x, y, summarize(row, x));
}

// For too few rows to fill the GPU: several blocks share each, and meet between two launches.
template <typename U> __global__ void summarize_parts(const U *__restrict__ x, Summary *parts, Index m, Index n) {
    const Row row(m, n);
    const Summary part = summarize(row, x);
    if (threadIdx.x == 0) parts[row.index * gridDim.y + blockIdx.y] = part;
}

template <typename U>
__global__ void normalize_parts(const U *__restrict__ x, U *__restrict__ y, Index m, Index n, const Summary *parts) {
    const Row row(m, n);
    Summary own = {LOWEST, 0};
    for (int i = threadIdx.x; i < gridDim.y; i += blockDim.x) {
        const Summary part = parts[row.index * gridDim.y + i];
        const float peak = fmaxf(own.peak, part.peak);
        own = {peak, own.total * __expf(own.peak - peak) + part.total * __expf(part.peak - peak)};
    }
    normalize(row, x, y, across_row(own));
}
