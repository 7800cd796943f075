// A block takes a ROWS x COLUMNS tile through shared memory, so that it both reads and writes along rows.
// m and n are multiples of VEC.
#include "vector.cuh"

constexpr int THREADS = 256;

template <int ROWS, int COLUMNS, int VEC>
__global__ void __launch_bounds__(THREADS) tiles(const T *__restrict__ x, T *__restrict__ y, Index m, Index n) {
    typedef Vector<T, VEC> Run;
    constexpr int RUNS = ROWS * COLUMNS / VEC / THREADS;
    // The padding spreads a column over the banks, which are four bytes wide.
    __shared__ T tile[ROWS][COLUMNS + (sizeof(T) == 2 ? 2 : 1)];

    const unsigned across = (n + COLUMNS - 1) / COLUMNS;
    const Index top = (Index)(blockIdx.x / across) * ROWS, left = (Index)(blockIdx.x % across) * COLUMNS;

    Run runs[RUNS] = {};  // all are asked for before any is waited for
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
        const int at = (threadIdx.x + i * THREADS) * VEC, row = at / COLUMNS, column = at % COLUMNS;
        if (top + row < m && left + column < n) runs[i] = Run::load(x + (top + row) * n + left + column);
    }
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
        const int at = (threadIdx.x + i * THREADS) * VEC;
#pragma unroll
        for (int j = 0; j < VEC; j++) tile[at / COLUMNS][at % COLUMNS + j] = runs[i].items[j];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
        const int at = (threadIdx.x + i * THREADS) * VEC, row = at % ROWS, column = at / ROWS;
        Run run;
#pragma unroll
        for (int j = 0; j < VEC; j++) run.items[j] = tile[row + j][column];
        if (top + row < m && left + column < n) run.store(y + (left + column) * m + top + row);
    }
}
