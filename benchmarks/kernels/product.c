#include <string.h>
#define END(start, step, limit) (start + step < limit ? start + step : limit)

void product(const float *restrict a, const float *restrict b, float *restrict c, int m, int n, int k) {
    memset(c, 0, sizeof *c * m * n);
    for (long top = 0; top < m; top += TALL)
        for (long front = 0; front < k; front += DEEP)
            for (long left = 0; left < n; left += WIDE)
                for (long i = top; i < END(top, TALL, m); i++)
                    for (long p = front; p < END(front, DEEP, k); p++)
                        for (long j = left; j < END(left, WIDE, n); j++) c[i * n + j] += a[i * k + p] * b[p * n + j];
}
