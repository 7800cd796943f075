#include <math.h>

void reciprocal(const float *x, const float *gain, float *y, float eps, long m, long n) {
    const float share = 1.f / n;
    for (long i = 0; i < m; i++, x += n, y += n) {
        float squares = 0;
        for (long j = 0; j < n; j++) squares += x[j] * x[j];
        const float factor = 1 / sqrtf(squares * share + eps);
        for (long j = 0; j < n; j++) y[j] = gain[j] * (factor * x[j]);
    }
}
