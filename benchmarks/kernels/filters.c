// A bank of FIR filters: y[f][i] is the sum of w[f][t] * x[i + t]. A tile of FILTERS by OUTPUTS sums stays in
// registers, if it fits. The last tile in each direction overlaps the one before it.
#define MIN(a, b) ((a) < (b) ? (a) : (b))
typedef float lanes __attribute__((vector_size(32), aligned(4)));
enum { VECTORS = OUTPUTS / 8 };

static inline void tile(const float *x, const float *w, float *y, long n, long taps, long from, long to) {
    lanes sums[FILTERS][VECTORS];
#pragma GCC unroll 32
    for (int f = 0; f < FILTERS; f++)
#pragma GCC unroll 32
        for (int v = 0; v < VECTORS; v++) sums[f][v] = from ? *(lanes *)(y + f * n + 8 * v) : (lanes){0};
    for (long t = from; t < to; t++)
#pragma GCC unroll 32
        for (int f = 0; f < FILTERS; f++)
#pragma GCC unroll 32
            for (int v = 0; v < VECTORS; v++) sums[f][v] += w[f * taps + t] * *(const lanes *)(x + t + 8 * v);
#pragma GCC unroll 32
    for (int f = 0; f < FILTERS; f++)
#pragma GCC unroll 32
        for (int v = 0; v < VECTORS; v++) *(lanes *)(y + f * n + 8 * v) = sums[f][v];
}

void filters(const float *x, const float *w, float *y, int count, int n, int taps) {
    for (long left = 0; left < n; left += STRIP * OUTPUTS)
        for (long f = 0; f < count; f += FILTERS)
            for (long i = left; i < n && i < left + STRIP * OUTPUTS; i += OUTPUTS) {
                long row = MIN(f, count - FILTERS), column = MIN(i, n - OUTPUTS);
#pragma GCC unroll 1
                for (long t = 0; t < taps; t += DEPTH)
                    tile(x + column, w + row * taps, y + row * n + column, n, taps, t, MIN(t + DEPTH, taps));
            }
}
