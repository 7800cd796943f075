extern "C" __global__ void transpose(const float *__restrict__ x, float *__restrict__ y, int m, int n) {
    __shared__ float tile[block_size_x][block_size_x + PAD];
    const int top = blockIdx.y * block_size_x, left = blockIdx.x * block_size_x, lane = threadIdx.x;
#pragma unroll
    for (int step = 0; step < block_size_x; step += block_size_y) {
        int i = step + threadIdx.y;
        if (top + i < m && left + lane < n) tile[i][lane] = x[(size_t)(top + i) * n + left + lane];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < block_size_x; step += block_size_y) {
        int j = step + threadIdx.y;
        if (left + j < n && top + lane < m) y[(size_t)(left + j) * m + top + lane] = tile[lane][j];
    }
}
