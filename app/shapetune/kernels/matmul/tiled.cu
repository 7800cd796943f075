// A block computes a BM x BN tile of c, and each thread TM x TN of that, from slices of depth BK in shared
// memory. The next slice is fetched into registers while this one is multiplied.
#include "vector.cuh"

template <int BM, int BN, int BK, int TM, int TN>
__global__ void __launch_bounds__((BM / TM) * (BN / TN))
tiled(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, int m, int n, int k) {
    constexpr int DOWN = BM / TM, ACROSS = BN / TN, THREADS = DOWN * ACROSS;
    constexpr int A_LOADS = BM * BK / THREADS, B_LOADS = BK * BN / THREADS;
    // What lies along k in memory is turned over here; the padding spreads those stores over the banks.
    __shared__ __align__(16) Wide a_slice[BK][BM + 4], b_slice[BK][BN + 4 * TRANSPOSED];

    const int tiles_across = (n - 1) / BN + 1;
    const int top = blockIdx.x / tiles_across * BM, left = blockIdx.x % tiles_across * BN;
    const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
    // A thread's rows and columns come in runs of four, so that a warp reads shared memory in wide, even loads.
    auto row_of = [&](int i) { return i / 4 * 4 * DOWN + 4 * y + i % 4; };
    auto column_of = [&](int j) { return j / 4 * 4 * ACROSS + 4 * x + j % 4; };
    // Neighbouring threads fetch neighbouring elements of b, whichever way it lies.
    auto b_row = [](int at) { return TRANSPOSED ? at % BK : at / BN; };
    auto b_column = [](int at) { return TRANSPOSED ? at / BK : at % BN; };

    Wide a_next[A_LOADS], b_next[B_LOADS], sums[TM][TN] = {};
    auto fetch = [&](int depth) {
#pragma unroll
        for (int i = 0; i < A_LOADS; i++) {
            int at = threadIdx.x + i * THREADS, row = top + at / BK, p = depth + at % BK;
            a_next[i] = row < m && p < k ? (Wide)a[(size_t)row * k + p] : (Wide)0;
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            int at = threadIdx.x + i * THREADS, p = depth + b_row(at), column = left + b_column(at);
            const size_t offset = TRANSPOSED ? (size_t)column * k + p : (size_t)p * n + column;
            b_next[i] = p < k && column < n ? (Wide)b[offset] : (Wide)0;
        }
    };

    fetch(0);
    for (unsigned depth = 0; depth < k; depth += BK) {
#pragma unroll
        for (int i = 0; i < A_LOADS; i++) {
            int at = threadIdx.x + i * THREADS;
            a_slice[at % BK][at / BK] = a_next[i];
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            int at = threadIdx.x + i * THREADS;
            b_slice[b_row(at)][b_column(at)] = b_next[i];
        }
        __syncthreads();
        if (k - depth > BK) fetch(depth + BK);
#pragma unroll
        for (int p = 0; p < BK; p++) {
            Wide a_part[TM], b_part[TN];
#pragma unroll
            for (int i = 0; i < TM; i++) a_part[i] = a_slice[p][row_of(i)];
#pragma unroll
            for (int j = 0; j < TN; j++) b_part[j] = b_slice[p][column_of(j)];
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++) sums[i][j] += a_part[i] * b_part[j];
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++) {
            int row = top + row_of(i), column = left + column_of(j);
            if (row < m && column < n) c[(size_t)row * n + column] = (T)sums[i][j];
        }
}
