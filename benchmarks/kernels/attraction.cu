extern "C" __global__ void attraction(const float *x, const float *source, float *y, int n, int s) {
    __shared__ float staged[block_size_x];
    const int start = blockIdx.x * block_size_x * POINTS + threadIdx.x;
    constexpr int unrolled = UNROLL;
    float at[POINTS], sums[POINTS] = {};
    for (int p = 0; p < POINTS; p++) at[p] = x[min(start + p * block_size_x, n - 1)];
    for (int first = 0; first < s; first += block_size_x) {
        const int count = min(block_size_x, s - first);
        if (STAGED) {
            __syncthreads();
            if (threadIdx.x < count) staged[threadIdx.x] = source[first + threadIdx.x];
            __syncthreads();
        }
#pragma unroll unrolled
        for (int j = 0; j < count; j++) {
            float other = STAGED ? staged[j] : source[first + j];
            for (int p = 0; p < POINTS; p++) sums[p] += __fdividef(1, 1 + (at[p] - other) * (at[p] - other));
        }
    }
    for (int p = 0; p < POINTS; p++)
        if (start + p * block_size_x < n) y[start + p * block_size_x] = sums[p];
}
