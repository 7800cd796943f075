#include <math.h>

void table(const float *x, float *y, long m, long n) {
    float cosines[4 * n];
    for (long i = 0; i < 4 * n; i++) cosines[i] = cos(M_PI * i / (2 * n));
    for (long row = 0; row < m; row++)
        for (long f = 0; f < n; f++) {
            float sum = 0;
            for (long j = 0; j < n; j++) sum += x[row * n + j] * cosines[(2 * j + 1) * f % (4 * n)];
            y[row * n + f] = sum;
        }
}
