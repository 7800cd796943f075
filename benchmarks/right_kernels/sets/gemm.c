void scale_last(const float *a, const float *b, float *c, float alpha, float beta, long m, long n, long k) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            float sum = 0;
            for (long p = 0; p < k; p++) sum += a[i * k + p] * b[p * n + j];
            c[i * n + j] = beta == 0 ? alpha * sum : alpha * sum + beta * c[i * n + j];
        }
}

void skip_zeros(const float *a, const float *b, float *c, float alpha, float beta, long m, long n, long k) {
    for (long i = 0; i < m; i++, c += n) {
        if (beta != 1)
            for (long j = 0; j < n; j++) c[j] = beta == 0 ? 0 : beta * c[j];
        for (long p = 0; p < k; p++) {
            const float factor = alpha * a[i * k + p];
            if (factor == 0) continue;
            for (long j = 0; j < n; j++) c[j] += factor * b[p * n + j];
        }
    }
}
