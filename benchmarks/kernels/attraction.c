static inline float pull(float from, float to) { return 1 / (1 + (from - to) * (from - to)); }

void attraction(const float *restrict x, const float *restrict source, float *restrict y, int n, int s) {
    for (int i = 0; i < n; i++) y[i] = 0;
    for (int first = 0; first < s; first += CHUNK) {
        int last = first + CHUNK < s ? first + CHUNK : s, i = 0;
        for (; i + POINTS <= n; i += POINTS) {
            float sums[POINTS] = {0};
            int j = first;
            for (; j + UNROLL <= last; j += UNROLL)
                for (int u = 0; u < UNROLL; u++)
#pragma GCC unroll 1
                    for (int p = 0; p < POINTS; p++) sums[p] += pull(x[i + p], source[j + u]);
            for (; j < last; j++)
#pragma GCC unroll 1
                for (int p = 0; p < POINTS; p++) sums[p] += pull(x[i + p], source[j]);
            for (int p = 0; p < POINTS; p++) y[i + p] += sums[p];
        }
        for (; i < n; i++)
            for (int j = first; j < last; j++) y[i] += pull(x[i], source[j]);
    }
}
