#define ROWS (block_size_y * TALL)
#define COLUMNS (block_size_x * WIDE)

extern "C" __global__ void __launch_bounds__(block_size_x * block_size_y)
product(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c, int m, int n, int k) {
    __shared__ float a_slice[ROWS][DEEP], b_slice[DEEP][COLUMNS];
    const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;
    float sums[TALL][WIDE] = {};
    for (int front = 0; front < k; front += DEEP) {
        for (int at = y * block_size_x + x; at < ROWS * DEEP; at += block_size_x * block_size_y) {
            int i = at / DEEP, p = at % DEEP;
            a_slice[i][p] = top + i < m && front + p < k ? a[(size_t)(top + i) * k + front + p] : 0;
        }
        for (int at = y * block_size_x + x; at < DEEP * COLUMNS; at += block_size_x * block_size_y) {
            int p = at / COLUMNS, j = at % COLUMNS;
            b_slice[p][j] = front + p < k && left + j < n ? b[(size_t)(front + p) * n + left + j] : 0;
        }
        __syncthreads();
#pragma unroll
        for (int p = 0; p < DEEP; p++)
            for (int i = 0; i < TALL; i++)
                for (int j = 0; j < WIDE; j++)
                    sums[i][j] += a_slice[y + i * block_size_y][p] * b_slice[p][x + j * block_size_x];
        __syncthreads();
    }
    for (int i = 0; i < TALL; i++)
        for (int j = 0; j < WIDE; j++) {
            int row = top + y + i * block_size_y, column = left + x + j * block_size_x;
            if (row < m && column < n) c[(size_t)row * n + column] = sums[i][j];
        }
}
