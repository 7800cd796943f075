#include <float.h>
#include <math.h>

static float dot(const float *a, const float *b, long d) {
    float sum = 0;
    for (long c = 0; c < d; c++) sum += a[c] * b[c];
    return sum;
}

void textbook(const float *q, const float *k, const float *v, float *out, long m, long n, long d) {
    float scores[n];
    for (long i = 0; i < m; i++) {
        float peak = -INFINITY, total = 0;
        for (long j = 0; j < n; j++) peak = fmaxf(peak, scores[j] = dot(q + i * d, k + j * d, d) / sqrtf(d));
        for (long j = 0; j < n; j++) total += scores[j] = expf(scores[j] - peak);
        for (long c = 0; c < d; c++) {
            float sum = 0;
            for (long j = 0; j < n; j++) sum += scores[j] * v[j * d + c];
            out[i * d + c] = sum / total;
        }
    }
}

// One pass over the keys, rescaling what it has whenever the peak rises.
void online(const float *q, const float *k, const float *v, float *out, long m, long n, long d) {
    const float scale = 1 / sqrtf(d);
    for (long i = 0; i < m; i++) {
        float *row = out + i * d, peak = -FLT_MAX, total = 0;
        for (long c = 0; c < d; c++) row[c] = 0;
        for (long j = 0; j < n; j++) {
            const float score = dot(q + i * d, k + j * d, d) * scale, next = fmaxf(peak, score);
            const float kept = expf(peak - next), weight = expf(score - next);
            for (long c = 0; c < d; c++) row[c] = row[c] * kept + weight * v[j * d + c];
            total = total * kept + weight;
            peak = next;
        }
        const float factor = 1 / total;
        for (long c = 0; c < d; c++) row[c] *= factor;
    }
}
