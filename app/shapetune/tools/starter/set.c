void kernel(const float *restrict x, float *restrict y, float scale, long n) {
    long i = 0;
    for (; i + STEP <= n; i += STEP)
        for (int j = 0; j < STEP; j++) y[i + j] = scale * x[i + j];
    for (; i < n; i++) y[i] = scale * x[i];
}
