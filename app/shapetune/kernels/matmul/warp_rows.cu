// For a narrow b, down to a vector: a warp walks one row of a, and makes COLUMNS elements of c.

template <typename U> struct Sum { typedef float type; };
template <> struct Sum<double> { typedef double type; };

template <typename U, int COLUMNS>
__global__ void warp_rows(const U *__restrict__ a, const U *__restrict__ b, U *__restrict__ c, int m, int n, int k) {
    typedef typename Sum<U>::type S;
    const size_t warp = (size_t)blockIdx.x * blockDim.y + threadIdx.y, strips = (n + COLUMNS - 1) / COLUMNS;
    const size_t row = warp / strips, left = warp % strips * COLUMNS;
    if (row >= m) return;

    S sums[COLUMNS] = {};
#pragma unroll 4
    for (size_t p = threadIdx.x; p < k; p += 32) {
        S factor = (S)a[row * k + p];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            if (left + j < n) sums[j] += factor * (S)b[p * n + left + j];
    }
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) {
        for (int offset = 16; offset; offset /= 2) sums[j] += __shfl_down_sync(~0u, sums[j], offset);
        if (threadIdx.x == 0 && left + j < n) c[row * n + left + j] = (U)sums[j];
    }
}
