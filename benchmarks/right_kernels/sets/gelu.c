#include <math.h>

static inline float inner(float x) { return x * (0.79788456f + 0.035677408f * x * x); }

void with_tanh(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) y[i] = 0.5f * x[i] * (1 + tanhf(inner(x[i])));
}

// (1 + tanh(u)) / 2 is the logistic function of 2u. The clamp keeps exp finite, as fast math requires.
void with_exp(const float *x, float *y, long n) {
    for (long i = 0; i < n; i++) y[i] = x[i] / (1 + expf(fminf(-2 * inner(x[i]), 80)));
}
