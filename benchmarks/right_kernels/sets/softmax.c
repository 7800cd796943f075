#include <float.h>
#include <math.h>

void plain(const float *x, float *y, float sharpness, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float peak = -FLT_MAX, sum = 0;
        for (long j = 0; j < n; j++) peak = fmaxf(peak, y[j] = x[j] * sharpness);
        for (long j = 0; j < n; j++) sum += y[j] = expf(y[j] - peak);
        for (long j = 0; j < n; j++) y[j] /= sum;
    }
}

void base_2(const float *x, float *y, float sharpness, long m, long n) {
    const float scale = sharpness * 1.44269504f;
    for (long i = 0; i < m; i++, x += n, y += n) {
        float peak = -INFINITY, sum = 0;
        for (long j = 0; j < n; j++) peak = fmaxf(peak, x[j] * scale);
        for (long j = 0; j < n; j++) sum += y[j] = exp2f(x[j] * scale - peak);
        const float factor = 1 / sum;
        for (long j = 0; j < n; j++) y[j] *= factor;
    }
}
