#include <math.h>

static void apply(const float *x, const float *gain, const float *bias, float *y, float mean, float spread, long n) {
    const float factor = 1 / sqrtf(spread);
    for (long j = 0; j < n; j++) y[j] = (x[j] - mean) * factor * gain[j] + bias[j];
}

// One float accumulator for each pass.
void serial(const float *x, const float *gain, const float *bias, float *y, float eps, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float mean = 0, squares = 0;
        for (long j = 0; j < n; j++) mean += x[j];
        mean /= n;
        for (long j = 0; j < n; j++) squares += (x[j] - mean) * (x[j] - mean);
        apply(x, gain, bias, y, mean, squares / n + eps, n);
    }
}

void two_pass(const float *x, const float *gain, const float *bias, float *y, float eps, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        double mean = 0, squares = 0;
        for (long j = 0; j < n; j++) mean += x[j];
        mean /= n;
        for (long j = 0; j < n; j++) squares += (x[j] - mean) * (x[j] - mean);
        apply(x, gain, bias, y, mean, squares / n + eps, n);
    }
}

void welford(const float *x, const float *gain, const float *bias, float *y, float eps, long m, long n) {
    for (long i = 0; i < m; i++, x += n, y += n) {
        float mean = 0, squares = 0;
        for (long j = 0; j < n; j++) {
            const float step = x[j] - mean;
            mean += step / (j + 1);
            squares += step * (x[j] - mean);
        }
        apply(x, gain, bias, y, mean, squares / n + eps, n);
    }
}
