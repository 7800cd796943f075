void saxpy(float *restrict y, const float *restrict x, float alpha, long n) {
    for (long i = 0; i < n; i += STEP)
        for (int j = 0; j < STEP; j++) y[i + j] += alpha * x[i + j];
}
