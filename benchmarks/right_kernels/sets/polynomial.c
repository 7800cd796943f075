void horner(const float *x, const float *coefficients, float *y, long n, long k) {
    for (long i = 0; i < n; i++) {
        float sum = coefficients[0];
        for (long j = 1; j < k; j++) sum = sum * x[i] + coefficients[j];
        y[i] = sum;
    }
}

void rising_powers(const float *x, const float *coefficients, float *y, long n, long k) {
    for (long i = 0; i < n; i++) {
        double sum = 0, power = 1;
        for (long j = k - 1; j >= 0; j--, power *= x[i]) sum += coefficients[j] * power;
        y[i] = sum;
    }
}
