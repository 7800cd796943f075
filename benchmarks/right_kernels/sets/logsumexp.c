#include <float.h>
#include <math.h>

void two_pass(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        float peak = x[0], sum = 0;
        for (long j = 1; j < n; j++) peak = fmaxf(peak, x[j]);
        for (long j = 0; j < n; j++) sum += expf(x[j] - peak);
        y[i] = peak + logf(sum);
    }
}

void streaming(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        float peak = -FLT_MAX, sum = 0;
        for (long j = 0; j < n; j++)
            if (x[j] > peak) sum = sum * expf(peak - x[j]) + 1, peak = x[j];
            else sum += expf(x[j] - peak);
        y[i] = peak + logf(sum);
    }
}
