void weighted(const float *u, float *y, float rate, long n) {
    const float kept = 1 - 2 * rate;
    for (long i = 0; i < n; i++) y[i] = u[i];
    for (int step = 0; step < 8; step++) {
        float before = y[n - 1];
        const float first = y[0];
        for (long i = 0; i < n; i++) {
            const float here = y[i];
            y[i] = kept * here + rate * (before + (i + 1 < n ? y[i + 1] : first));
            before = here;
        }
    }
}
