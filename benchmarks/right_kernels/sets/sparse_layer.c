void skip_zeros(const float *restrict x, const float *restrict weights, float *restrict y, long m, long n) {
    for (long j = 0; j < n; j++) y[j] = 0;
    for (long i = 0; i < m; i++) {
        if (x[i] == 0) continue;
        for (long j = 0; j < n; j++) y[j] += x[i] * weights[i * n + j];
    }
}
