void transpose(const float *restrict x, float *restrict y, int m, int n) {
    for (long top = 0; top < m; top += TALL)
        for (long left = 0; left < n; left += WIDE) {
            long bottom = top + TALL < m ? top + TALL : m, right = left + WIDE < n ? left + WIDE : n;
            if (BY_COLUMN)
                for (long j = left; j < right; j++)
                    for (long i = top; i < bottom; i++) y[j * m + i] = x[i * n + j];
            else
                for (long i = top; i < bottom; i++)
                    for (long j = left; j < right; j++) y[j * m + i] = x[i * n + j];
        }
}
