#include <math.h>

void interpolating(float *weight, float *mean, float *square, const float *gradient, float rate, long n) {
    for (long i = 0; i < n; i++) {
        mean[i] += 0.1f * (gradient[i] - mean[i]);
        square[i] += 0.001f * (gradient[i] * gradient[i] - square[i]);
        weight[i] -= rate * (mean[i] / (sqrtf(square[i]) + 1e-8f));
    }
}
