#include <math.h>

enum { LANES = 16 };

void fused(const float *a, const float *b, float *y, long n) {
    float sum = 0;
    for (long i = 0; i < n; i++) sum = fmaf(a[i], b[i], sum);
    *y = sum;
}

void lanes(const float *a, const float *b, float *y, long n) {
    float sums[LANES] = {0};
    long i = 0;
    for (; i + LANES <= n; i += LANES)
        for (int lane = 0; lane < LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < n; i++) sums[i % LANES] += a[i] * b[i];
    for (int width = LANES / 2; width; width /= 2)
        for (int lane = 0; lane < width; lane++) sums[lane] += sums[lane + width];
    *y = sums[0];
}
