#include <stdlib.h>
#include <string.h>

static void sift(float *y, long at, long n) {
    const float value = y[at];
    for (long child; (child = 2 * at + 1) < n; at = child) {
        if (child + 1 < n && y[child + 1] > y[child]) child++;
        if (y[child] <= value) break;
        y[at] = y[child];
    }
    y[at] = value;
}

void heap(const float *x, float *y, long n) {
    memcpy(y, x, n * sizeof *y);
    for (long at = n / 2 - 1; at >= 0; at--) sift(y, at, n);
    for (long end = n - 1; end > 0; end--) {
        const float largest = y[0];
        y[0] = y[end], y[end] = largest;
        sift(y, 0, end);
    }
}

void merge(const float *x, float *y, long n) {
    float *runs = malloc(n * sizeof *runs);
    memcpy(y, x, n * sizeof *y);
    for (long width = 1; width < n; width *= 2) {
        memcpy(runs, y, n * sizeof *y);
        for (long start = 0; start + width < n; start += 2 * width) {
            const long middle = start + width, end = middle + width < n ? middle + width : n;
            for (long at = start, i = start, j = middle; at < end; at++)
                y[at] = j == end || (i < middle && runs[i] <= runs[j]) ? runs[i++] : runs[j++];
        }
    }
    free(runs);
}
