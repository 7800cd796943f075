#include <float.h>
#include <math.h>

enum { BLOCK = 16 };

// Masked keys and values are never read.
void lower_triangle(const float *q, const float *k, const float *v, float *out, float scale, long n, long d) {
    float scores[n];
    for (long i = 0; i < n; i++) {
        float peak = -INFINITY, total = 0;
        for (long j = 0; j <= i; j++) {
            float sum = 0;
            for (long c = 0; c < d; c++) sum += q[i * d + c] * k[j * d + c];
            scores[j] = sum * scale;
            if (scores[j] > peak) peak = scores[j];
        }
        for (long j = 0; j <= i; j++) total += scores[j] = expf(scores[j] - peak);
        for (long c = 0; c < d; c++) out[i * d + c] = 0;
        for (long j = 0; j <= i; j++)
            for (long c = 0; c < d; c++) out[i * d + c] += scores[j] / total * v[j * d + c];
    }
}

// A block of keys at a time, in base 2, with the scale folded into the query.
void blocked(const float *q, const float *k, const float *v, float *out, float scale, long n, long d) {
    float query[d], sums[d], scores[BLOCK];
    for (long i = 0; i < n; i++) {
        float peak = -FLT_MAX, total = 0;
        for (long c = 0; c < d; c++) query[c] = q[i * d + c] * (scale * 1.44269504f), sums[c] = 0;
        for (long first = 0; first <= i; first += BLOCK) {
            const long count = i + 1 - first < BLOCK ? i + 1 - first : BLOCK;
            float next = peak;
            for (long j = 0; j < count; j++) {
                scores[j] = 0;
                for (long c = 0; c < d; c++) scores[j] += query[c] * k[(first + j) * d + c];
                next = fmaxf(next, scores[j]);
            }
            const float kept = exp2f(peak - next);
            peak = next;
            total *= kept;
            for (long c = 0; c < d; c++) sums[c] *= kept;
            for (long j = 0; j < count; j++) {
                const float weight = exp2f(scores[j] - peak);
                total += weight;
                for (long c = 0; c < d; c++) sums[c] += weight * v[(first + j) * d + c];
            }
        }
        for (long c = 0; c < d; c++) out[i * d + c] = sums[c] / total;
    }
}
