#include <math.h>

void one_pass(const float *a, const float *b, float *y, long m, long n) {
    for (long i = 0; i < m; i++, a += n, b += n) {
        float ab = 0, aa = 0, bb = 0;
        for (long j = 0; j < n; j++) ab += a[j] * b[j], aa += a[j] * a[j], bb += b[j] * b[j];
        y[i] = ab / fmaxf(sqrtf(aa) * sqrtf(bb), 1e-8f);
    }
}
