void by_output(const float *x, const float *taps, float *y, long n, long k) {
    for (long i = 0; i + k <= n; i++) {
        double sum = 0;
        for (long j = 0; j < k; j++) sum += x[i + j] * taps[k - 1 - j];
        y[i] = sum;
    }
}

void by_tap(const float *restrict x, const float *restrict taps, float *restrict y, long n, long k) {
    for (long i = 0; i + k <= n; i++) y[i] = taps[0] * x[i + k - 1];
    for (long j = 1; j < k; j++)
        for (long i = 0; i + k <= n; i++) y[i] += taps[j] * x[i + k - 1 - j];
}
