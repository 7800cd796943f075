void direct(const float *image, const float *weights, float *result, long c, long h, long w) {
    for (long y = 0; y < h; y++)
        for (long x = 0; x < w; x++) {
            float sum = 0;
            for (int i = 0; i < 3; i++)
                for (int j = 0; j < 3; j++) {
                    const long row = y + i - 1, column = x + j - 1;
                    if (row < 0 || row >= h || column < 0 || column >= w) continue;
                    for (long z = 0; z < c; z++) sum += image[(z * h + row) * w + column] * weights[z * 9 + i * 3 + j];
                }
            result[y * w + x] = sum;
        }
}
