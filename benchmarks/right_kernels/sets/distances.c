#include <math.h>

void differences(const float *a, const float *b, float *y, long m, long n, long k) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            float sum = 0;
            for (long p = 0; p < k; p++) sum += (a[i * k + p] - b[j * k + p]) * (a[i * k + p] - b[j * k + p]);
            y[i * n + j] = sqrtf(sum);
        }
}
