#include <math.h>

void clamped(const float *x, long *counts, long n) {
    for (int bin = 0; bin < 64; bin++) counts[bin] = 0;
    for (long i = 0; i < n; i++) counts[(int)fminf(fmaxf(floorf(x[i] * 8), -32), 31) + 32]++;
}
