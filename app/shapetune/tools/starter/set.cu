__global__ void kernel(const float *x, float *y, float scale, long long n) {
    long long i = (long long)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
    for (int item = 0; item < ITEMS && i < n; item++, i += BLOCK) y[i] = scale * x[i];
}
