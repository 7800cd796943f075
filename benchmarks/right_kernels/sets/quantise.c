#include <math.h>

void nearest(const float *x, signed char *codes, float *scales, long m, long n) {
    for (long i = 0; i < m; i++, x += n, codes += n) {
        float largest = 1e-12f;
        for (long j = 0; j < n; j++) largest = fmaxf(largest, fabsf(x[j]));
        scales[i] = largest / 127;
        for (long j = 0; j < n; j++) codes[j] = lrintf(x[j] / scales[i]);
    }
}
