#include <math.h>

void with_fmax(const float *x, float *y, long h, long w) {
    for (long i = 0; i < h / 2; i++)
        for (long j = 0; j < w / 2; j++) {
            const float *at = x + 2 * (i * w + j);
            *y++ = fmaxf(fmaxf(at[0], at[1]), fmaxf(at[w], at[w + 1]));
        }
}
