void serial(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float product = 1;
        for (long j = 0; j < n; j++) y[j] = product *= x[j];
    }
}

// Halves the chain of dependent multiplications.
void in_pairs(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float product = 1;
        for (long j = 0; j < n; j += 2) {
            y[j] = product * x[j];
            if (j + 1 < n) y[j + 1] = product *= x[j] * x[j + 1];
        }
    }
}
