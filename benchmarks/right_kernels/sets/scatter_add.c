void in_order(float *table, const int *index, const float *values, long r, long d, long n) {
    for (long i = 0; i < n; i++)
        for (long c = 0; c < d; c++) table[index[i] * d + c] += values[i * d + c];
}

// Another order, as atomic additions would give.
void backwards(float *table, const int *index, const float *values, long r, long d, long n) {
    for (long i = n - 1; i >= 0; i--)
        for (long c = 0; c < d; c++) table[index[i] * d + c] += values[i * d + c];
}
