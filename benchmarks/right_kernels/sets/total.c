#include <math.h>

static float add_up(const float *x, long n) {
    float sum = 0;
    for (long i = 0; i < n; i++) sum += x[i];
    return sum;
}

static float halves(const float *x, long n) {
    return n <= 32 ? add_up(x, n) : halves(x, n / 2) + halves(x + n / 2, n - n / 2);
}

void serial(const float *x, float *y, long n) { *y = add_up(x, n); }

void pairwise(const float *x, float *y, long n) { *y = halves(x, n); }

void kahan(const float *x, float *y, long n) {
    float sum = 0, lost = 0;
    for (long i = 0; i < n; i++) {
        const float term = x[i] - lost, next = sum + term;
        lost = isfinite(next) ? (next - sum) - term : 0;
        sum = next;
    }
    *y = sum;
}
