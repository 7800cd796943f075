#include <math.h>

void with_fmax(const float *x, const float *bias, float *y, long m, long n) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) y[i * n + j] = fmaxf(x[i * n + j] + bias[j], 0);
}

void with_branch(const float *x, const float *bias, float *y, long m, long n) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            const float value = x[i * n + j] + bias[j];
            y[i * n + j] = value > 0 ? value : 0;
        }
}
