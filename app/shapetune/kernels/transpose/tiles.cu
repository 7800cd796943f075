// A block takes a ROWS x COLUMNS tile through shared memory, so that it both reads and writes along rows.
// m and n are multiples of VEC.
#include "vector.cuh"

constexpr int THREADS = 256;

template <int ROWS, int COLUMNS, int VEC>
__global__ void __launch_bounds__(THREADS)
tiles(const T *__restrict__ x, T *__restrict__ y, Index m, Index n, Index count) {
    typedef Vector<T, VEC> Run;
    constexpr int RUNS = ROWS * COLUMNS / VEC / THREADS;
    // The padding spreads a column over the banks, which are four bytes wide.
    __shared__ T tile[ROWS][COLUMNS + (sizeof(T) == 2 ? 2 : 1)];

    const unsigned across = (n + COLUMNS - 1) / COLUMNS, each = gridDim.x / (unsigned)count, own = blockIdx.x % each;
    const Index top = (Index)(own / across) * ROWS, left = (Index)(own % across) * COLUMNS;
    x += blockIdx.x / each * m * n, y += blockIdx.x / each * m * n;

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
