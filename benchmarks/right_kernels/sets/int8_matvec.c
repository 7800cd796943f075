void scale_last(const signed char *codes, const float *scales, const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++) {
        float sum = 0;
        for (long j = 0; j < n; j++) sum += codes[i * n + j] * x[j];
        y[i] = sum * scales[i];
    }
}
