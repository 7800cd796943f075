#include <math.h>

static inline float exponential(float x) {
    x = x < -87 ? -87 : x > 88 ? 88 : x;
    const float whole = rintf(x * 1.44269504f), r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    const float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f)))));
    const union { int bits; float value; } power = {((int)whole + 127) << 23};
    return series * power.value;
}

void polynomial(const float *gate, const float *value, float *y, long n) {
    for (long i = 0; i < n; i++) y[i] = gate[i] * value[i] * (1 / (1 + exponential(-gate[i])));
}
