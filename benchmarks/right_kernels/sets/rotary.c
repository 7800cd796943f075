#include <math.h>

void double_angles(const float *x, float *y, long m, long n) {
    for (long j = 0; j < n; j++) {
        const double frequency = exp(-log(10000.0) * j / n);
        for (long i = 0; i < m; i++) {
            const float cosine = cos(i * frequency), sine = sin(i * frequency);
            const long at = 2 * (i * n + j);
            y[at] = x[at] * cosine - x[at + 1] * sine;
            y[at + 1] = x[at] * sine + x[at + 1] * cosine;
        }
    }
}
