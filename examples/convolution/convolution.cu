// Filled from the argument of this name, which is therefore not among the kernel's parameters.
__constant__ T weights[17 * 17];

template <typename U, int SIZE, int BX, int BY, int ROWS>
__global__ void convolve(const U *image, U *result, int height, int width) {
    constexpr int TALL = BY * ROWS + SIZE - 1, WIDE = BX + SIZE - 1;
    __shared__ U patch[TALL][WIDE];
    const int top = blockIdx.y * BY * ROWS, left = blockIdx.x * BX, pitch = width + SIZE - 1;
    for (int y = threadIdx.y; y < TALL && top + y < height + SIZE - 1; y += BY)
        for (int x = threadIdx.x; x < WIDE && left + x < pitch; x += BX)
            patch[y][x] = image[(size_t)(top + y) * pitch + left + x];
    __syncthreads();

    U sums[ROWS] = {};
#pragma unroll
    for (int i = 0; i < SIZE; i++)
#pragma unroll
        for (int j = 0; j < SIZE; j++)
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                sums[r] += weights[i * SIZE + j] * patch[threadIdx.y * ROWS + r + i][threadIdx.x + j];

    for (int r = 0; r < ROWS; r++) {
        int y = top + threadIdx.y * ROWS + r, x = left + threadIdx.x;
        if (y < height && x < width) result[(size_t)y * width + x] = sums[r];
    }
}
