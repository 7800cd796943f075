#include <math.h>

void symmetric(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) y[i] = fmaxf(x[i], 0) + log1pf(expf(-fabsf(x[i])));
}

void threshold(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) y[i] = x[i] > 20 ? x[i] : log1pf(expf(x[i]));
}
