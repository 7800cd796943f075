void thomas(const float *below, const float *diagonal, const float *above, const float *b, float *x, long n) {
    float inverses[n];
    inverses[0] = 1 / diagonal[0], x[0] = b[0];
    for (long i = 1; i < n; i++) {
        const float factor = below[i] * inverses[i - 1];
        inverses[i] = 1 / (diagonal[i] - factor * above[i - 1]);
        x[i] = b[i] - factor * x[i - 1];
    }
    x[n - 1] *= inverses[n - 1];
    for (long i = n - 2; i >= 0; i--) x[i] = (x[i] - above[i] * x[i + 1]) * inverses[i];
}
