#include <math.h>

// Fills `apart`, and returns the inverse cube of the softened distance.
static inline float strength(const float *from, const float *to, float *apart) {
    float squared = 0.01f;
    for (int c = 0; c < 3; c++) apart[c] = to[c] - from[c], squared += apart[c] * apart[c];
    const float inverse = 1 / sqrtf(squared);
    return inverse * inverse * inverse;
}

void all_pairs(const float *position, const float *mass, float *pull, long n) {
    for (long i = 0; i < n; i++) {
        float sums[3] = {0}, apart[3];
        for (long j = 0; j < n; j++) {
            const float factor = mass[j] * strength(position + 3 * i, position + 3 * j, apart);
            for (int c = 0; c < 3; c++) sums[c] += factor * apart[c];
        }
        for (int c = 0; c < 3; c++) pull[3 * i + c] = sums[c];
    }
}

void symmetric(const float *position, const float *mass, float *pull, long n) {
    for (long i = 0; i < 3 * n; i++) pull[i] = 0;
    for (long i = 0; i < n; i++)
        for (long j = 0; j < i; j++) {
            float apart[3];
            const float factor = strength(position + 3 * i, position + 3 * j, apart);
            for (int c = 0; c < 3; c++) {
                pull[3 * i + c] += mass[j] * factor * apart[c];
                pull[3 * j + c] -= mass[i] * factor * apart[c];
            }
        }
}
