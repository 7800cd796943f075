// Walking a matrix by rows, in vectors of VEC elements, ITEMS of them in flight for each thread.
//
// The blockDim.x threads that share a row are a power of two. A block has blockDim.y rows, and whole warps.
// With gridDim.y above 1, that many blocks share each row. The set's `pack` gives x_item and x_width.
#pragma once
#include "vector.cuh"

constexpr int BATCH = ITEMS * VEC;

// Rows of odd length start at any alignment. So a row is walked from its first aligned element, and wraps
// around to those before it: all but its last vector or two are then wide loads.
struct Row {
    typedef Vector<x_item, x_width> Items;
    Index index, start;
    Index length;  // 0 past the last row, whose threads must still take part in reductions
    int lead;

    __device__ Row(Index m, Index n) {
        index = (Index)blockIdx.x * blockDim.y + threadIdx.y;
        start = index * n;
        length = index < m ? n : 0;
        lead = length < VEC ? 0 : -start & (VEC - 1);
    }

    // This thread's batches are at `for (Index at = first(); at < length; at += step())`.
    __device__ Index first() const { return ((Index)blockIdx.y * blockDim.x * ITEMS + threadIdx.x) * VEC; }
    __device__ Index step() const { return (Index)gridDim.y * blockDim.x * BATCH; }
    // Where vector i of a batch is.
    __device__ static Index item(Index at, int i) { return at + i * blockDim.x * VEC; }

    // COUNT vectors of `array`, in which this row begins at `offset`. Past its end they hold `padding`.
    template <int COUNT>
    __device__ void load(const T *array, Index offset, Index at, float padding, float *values) const {
        Items loaded[COUNT];  // all are asked for before any is waited for
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (is_wide(offset, item(at, i))) loaded[i] = Items::load(array + offset + lead + item(at, i));
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const Index from = item(at, i);
            if (is_wide(offset, from)) {
#pragma unroll
                for (int j = 0; j < x_width; j++) widen(loaded[i].items[j], values + i * VEC + j * OPTIMIZATION_FACTOR);
            } else {
#pragma unroll
                for (int j = 0; j < VEC; j++) values[i * VEC + j] = padding;
                one_by_one(array + offset, from, [&](int j, const T &element) { values[i * VEC + j] = element; });
            }
        }
    }

    // One vector of an array that all rows share, such as their weights.
    __device__ void load_shared_row(const T *array, Index at, float *values) const { load<1>(array, 0, at, 0, values); }

    // If its type is another, it goes element by element. All rows read it, so it is in the cache.
    template <typename Other> __device__ void load_shared_row(const Other *array, Index at, float *values) const {
#pragma unroll
        for (int j = 0; j < VEC; j++) values[j] = 0;
        one_by_one(array, at, [&](int j, const Other &element) { values[j] = element; });
    }

    __device__ void store(T *matrix, Index at, const float *values) const {
        if (is_wide(start, at)) {
            Items result;
#pragma unroll
            for (int j = 0; j < x_width; j++) narrow(values + j * OPTIMIZATION_FACTOR, result.items[j]);
            result.store(matrix + start + lead + at);
        } else {
            one_by_one(matrix + start, at, [&](int j, T &element) { element = T(values[j]); });
        }
    }

private:
    __device__ bool is_wide(Index offset, Index at) const {
        return lead + at + VEC <= length && ((offset + lead) & (VEC - 1)) == 0;
    }

    // Visits those elements of a vector that exist.
    template <typename Element, typename Visit> __device__ void one_by_one(Element *row, Index at, Visit visit) const {
        if (at >= length) return;
        const int left = length - at < 2 * VEC ? length - at : 2 * VEC;
        Element *const ahead = row + lead + at, *const wrapped = ahead - length;
#pragma unroll
        for (int j = 0; j < VEC; j++)
            if (j < left) visit(j, lead + j < left ? ahead[j] : wrapped[j]);
    }
};

// Each thread of the block calls this, and gets the result for its own row.
template <typename Combine> __device__ float across_row(float value, Combine combine) {
    auto across_lanes = [&](int lanes) {
        for (int offset = lanes / 2; offset; offset /= 2) value = combine(value, __shfl_xor_sync(~0u, value, offset));
        return value;
    };
    if (blockDim.x <= 32) return across_lanes(blockDim.x);

    __shared__ float by_warp[32];
    const int warps = blockDim.x / 32;
    across_lanes(32);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.y * warps + threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[threadIdx.y * warps + threadIdx.x % warps];
    return across_lanes(warps);
}

__device__ inline float row_sum(float value) {
    return across_row(value, [](float a, float b) { return a + b; });
}

// The sum of term(element) over this block's share of the row. term(0) must be 0.
template <typename Term> __device__ float sum_of(const Row &row, const T *x, Term term) {
    float sum = 0;
    for (Index at = row.first(); at < row.length; at += row.step()) {
        float values[BATCH], batch = 0;
        row.load<ITEMS>(x, row.start, at, 0, values);
#pragma unroll
        for (int i = 0; i < BATCH; i++) batch += term(values[i]);
        sum += batch;
    }
    return row_sum(sum);
}

// The sum of what each of `count` blocks left for this block's one row.
__device__ inline float sum_of_parts(const float *parts, int count) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) sum += parts[(Index)blockIdx.x * count + i];
    return row_sum(sum);
}
