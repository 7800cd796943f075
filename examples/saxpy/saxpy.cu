struct __align__(4 * VEC) Pack {
    float lane[VEC];
};

__global__ void saxpy(Pack *y, const Pack *x, float alpha, int n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n / VEC) return;
    Pack sum = y[i], term = x[i];
    for (int j = 0; j < VEC; j++) sum.lane[j] += alpha * term.lane[j];
    y[i] = sum;
}
