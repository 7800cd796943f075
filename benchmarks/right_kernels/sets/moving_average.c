void interpolating(const float *x, float *y, float weight, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float level = x[0];
        for (long j = 0; j < n; j++) y[j] = level += weight * (x[j] - level);
    }
}
