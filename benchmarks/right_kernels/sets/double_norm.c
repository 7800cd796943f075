#include <math.h>

// Squares are taken relative to the largest element, so that they cannot overflow.
void rescaled(const double *x, double *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        double largest = 0, sum = 0;
        for (long j = 0; j < n; j++) largest = fmax(largest, fabs(x[j]));
        if (largest == 0 || isinf(largest)) {
            y[i] = largest;
            continue;
        }
        for (long j = 0; j < n; j++) sum += (x[j] / largest) * (x[j] / largest);
        y[i] = largest * sqrt(sum);
    }
}
