// What softmax needs on vectors. None of it relies on -ffast-math, so NaN and -inf keep their meaning.
#ifndef EXPONENTIAL_H
#define EXPONENTIAL_H
#include "vector.h"

typedef __typeof__((vector){0} > (vector){0}) mask;

// A NaN may be passed over here: it reaches the sum, and so the whole row, all the same.
static inline vector larger(vector a, vector b) {
    const mask first = a > b;
    return (vector)((first & (mask)a) | (~first & (mask)b));
}

#if FLOAT64
static inline vector exponential(vector x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_exp(x[lane]);
    return x;
}
#else
// exp(x) for x <= 0. It is 0 below -87, where float runs out of normal numbers.
static inline vector exponential(vector x) {
    // x = k ln 2 + r. Adding 1.5 * 2^23 rounds k to a whole number, and leaves it in the low bits, with its bias.
    const float shift = 0x1.8p23f + 127;
    const vector shifted = x * 1.44269504f + shift, k = shifted - shift;
    const vector r = x - k * 0.693359375f + k * 2.12194440e-4f;
    // For |r| <= ln 2 / 2, Taylor's series is within 2e-7 by its seventh term.
    const vector series = 1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    const mask tiny = x < -87.f;
    return (vector)(~tiny & (mask)series) * (vector)(~tiny & (mask)((words)shifted << 23));
}
#endif
#endif
