void differences(const float *u, float *y, long h, long w) {
    for (long i = 1; i < h - 1; i++)
        for (long j = 1; j < w - 1; j++) {
            const float *at = u + i * w + j;
            *y++ = (at[-1] - *at) + (at[1] - *at) + (at[-w] - *at) + (at[w] - *at);
        }
}
