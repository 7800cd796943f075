// Each thread takes ITEMS vectors of VEC elements from every array. "formula.h" is made from the expression:
// FORMULA reads the arrays' elements as x[i], and the scalars and constants as s[i].
#include "formula.h"
#include "vector.cuh"

#define OPERATION __device__ inline
#define inf __int_as_float(0x7f800000)
#include "operations.h"

typedef Vector<out_item, out_width> Items;
#if OPTIMIZATION_FACTOR == 2 && defined(PACKED_FORMULA)
#define IN_PAIRS
typedef out_item Pair;
#include "pairs.cuh"
#endif

__device__ Wide evaluate(const Wide *x, const Wide *s) { return FORMULA; }

// One item of the result, from that item of each array.
__device__ out_item widely(const out_item *items, const Wide *s) {
    Wide x[OPTIMIZATION_FACTOR][ARRAY_COUNT], results[OPTIMIZATION_FACTOR];
#pragma unroll
    for (int k = 0; k < ARRAY_COUNT; k++) {
        Wide elements[OPTIMIZATION_FACTOR];
        widen(items[k], elements);
#pragma unroll
        for (int e = 0; e < OPTIMIZATION_FACTOR; e++) x[e][k] = elements[e];
    }
#pragma unroll
    for (int e = 0; e < OPTIMIZATION_FACTOR; e++) results[e] = evaluate(x[e], s);
    out_item result;
    narrow(results, result);
    return result;
}

template <typename Compute> __device__ void whole_block(const T *const *arrays, T *out, Index start, Compute compute) {
    auto place = [&](int i) { return start + (i * blockDim.x + threadIdx.x) * VEC; };
    Items loaded[ITEMS][ARRAY_COUNT];  // all are asked for before any is waited for
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
#pragma unroll
        for (int k = 0; k < ARRAY_COUNT; k++) loaded[i][k] = Items::load(arrays[k] + place(i));
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        Items result;
#pragma unroll
        for (int j = 0; j < out_width; j++) {
            out_item items[ARRAY_COUNT];
#pragma unroll
            for (int k = 0; k < ARRAY_COUNT; k++) items[k] = loaded[i][k].items[j];
            result.items[j] = compute(items);
        }
        result.store(out + place(i));
    }
}

__global__ void __launch_bounds__(512) vectors(PARAMETERS, T *out, Index n) {
    const T *const arrays[] = {ARRAYS};
    const Wide numbers[] = {NUMBERS};
    const Index span = blockDim.x * ITEMS * VEC, start = blockIdx.x * span;

    if (start + span > n) {  // the last block, when it is not full
        for (Index i = start + threadIdx.x; i < n; i += blockDim.x) {
            Wide x[ARRAY_COUNT];
#pragma unroll
            for (int k = 0; k < ARRAY_COUNT; k++) x[k] = Wide(arrays[k][i]);
            out[i] = T(evaluate(x, numbers));
        }
        return;
    }
#ifdef IN_PAIRS
    // A scalar that 16 bits do not hold exactly, such as 0.999 or 1e-8, would change the result.
    constexpr int COUNT = sizeof numbers / sizeof(Wide);
    Pair s[COUNT];
    bool exact = true;
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        const float twice[] = {numbers[k], numbers[k]};
        narrow(twice, s[k]);
        exact &= __low2float(s[k]) == numbers[k];
    }
    if (exact) return whole_block(arrays, out, start, [&](const Pair *x) { return PACKED_FORMULA; });
#endif
    whole_block(arrays, out, start, [&](const out_item *items) { return widely(items, numbers); });
}
