typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4)));
#define CUBIC(v) (((0.25f * (v) + 0.5f) * (v) - 1.5f) * (v) + 2.0f)

void polynomial(const float *x, float *y, int n) {
    int i = 0;
    for (; i + LANES * UNROLL <= n; i += LANES * UNROLL) {
        if (AHEAD) __builtin_prefetch(x + i + AHEAD);
        for (int u = 0; u < UNROLL; u++) {
            lanes v = *(const lanes *)(x + i + u * LANES);
            *(lanes *)(y + i + u * LANES) = CUBIC(v);
        }
    }
    for (; i < n; i++) y[i] = CUBIC(x[i]);
}
