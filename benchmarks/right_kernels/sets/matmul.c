enum { PARTS = 4 };

void inner(const float *a, const float *b, float *c, long m, long n, long k) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            float sum = 0;
            for (long p = 0; p < k; p++) sum += a[i * k + p] * b[p * n + j];
            c[i * n + j] = sum;
        }
}

// A sum of outer products, from the last to the first.
void outer(const float *restrict a, const float *restrict b, float *restrict c, long m, long n, long k) {
    for (long i = 0; i < m * n; i++) c[i] = 0;
    for (long p = k - 1; p >= 0; p--)
        for (long i = 0; i < m; i++)
            for (long j = 0; j < n; j++) c[i * n + j] += a[i * k + p] * b[p * n + j];
}

void split_k(const float *restrict a, const float *restrict b, float *restrict c, long m, long n, long k) {
    float sums[n];
    for (long i = 0; i < m; i++)
        for (int part = 0; part < PARTS; part++) {
            for (long j = 0; j < n; j++) sums[j] = 0;
            for (long p = k * part / PARTS; p < k * (part + 1) / PARTS; p++)
                for (long j = 0; j < n; j++) sums[j] += a[i * k + p] * b[p * n + j];
            for (long j = 0; j < n; j++) c[i * n + j] = part ? c[i * n + j] + sums[j] : sums[j];
        }
}
