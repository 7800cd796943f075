struct __align__(4 * LANES) Pack {
    float lane[LANES];
};
#define CUBIC(v) (((0.25f * (v) + 0.5f) * (v) - 1.5f) * (v) + 2.0f)

extern "C" __global__ void polynomial(const float *__restrict__ x, float *__restrict__ y, int n) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        int i = ((blockIdx.x * ITEMS + item) * block_size_x + threadIdx.x) * LANES;
        if (i + LANES <= n) {
            Pack v = *(const Pack *)(x + i);
            for (int j = 0; j < LANES; j++) v.lane[j] = CUBIC(v.lane[j]);
            *(Pack *)(y + i) = v;
        } else {
            for (; i < n; i++) y[i] = CUBIC(x[i]);
        }
    }
}
