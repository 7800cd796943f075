void by_row(const float *matrix, const float *b, float *x, long n) {
    for (long i = 0; i < n; i++) {
        float sum = 0;
        for (long j = 0; j < i; j++) sum += matrix[i * n + j] * x[j];
        x[i] = b[i] - sum;
    }
}

void by_column(const float *matrix, const float *b, float *x, long n) {
    for (long i = 0; i < n; i++) x[i] = b[i];
    for (long j = 0; j < n; j++) {
        if (x[j] == 0) continue;
        for (long i = j + 1; i < n; i++) x[i] -= matrix[i * n + j] * x[j];
    }
}
