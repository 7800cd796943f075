void by_rows(const float *restrict x, float *restrict y, long m, long n) {
    for (long j = 0; j < n; j++) y[j] = 0;
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) y[j] += x[i * n + j];
    for (long j = 0; j < n; j++) y[j] *= 1.f / m;
}
