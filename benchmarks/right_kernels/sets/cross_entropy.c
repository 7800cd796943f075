#include <math.h>

void fused(const float *logits, const int *labels, float *loss, long m, long n) {
    for (long i = 0; i < m; i++, logits += n) {
        float peak = -INFINITY, sum = 0;
        for (long j = 0; j < n; j++) peak = fmaxf(peak, logits[j]);
        for (long j = 0; j < n; j++) sum += expf(logits[j] - peak);
        loss[i] = peak + logf(sum) - logits[labels[i]];
    }
}
