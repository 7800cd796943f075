// Three passes over each row: its peak, the exponentials and their sum, and the scaling. Each pass goes over
// ROWS rows before the next begins, so that short rows need not wait for their own reductions.
// A row's last vector overlaps the one before it, so n is LANES at least.
#include "exponential.h"

// Each piece this long is summed from zero, so that the error of a long row does not grow with it.
enum { PIECE = 1024 };

static inline Wide peak_of(const T *x, long n) {
    vector peaks[4] = {load(x), load(x), load(x), load(x + n - LANES)};
    long i = LANES;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        for (int u = 0; u < 4; u++) peaks[u] = larger(peaks[u], load(x + i + u * LANES));
    for (; i + LANES <= n; i += LANES) peaks[0] = larger(peaks[0], load(x + i));
    const vector all = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
    Wide peak = all[0];
    for (int lane = 1; lane < LANES; lane++) peak = peak > all[lane] ? peak : all[lane];
    return peak;
}

// 16 bits would not hold the exponentials until they are scaled, so for those types they are computed twice.
enum { KEPT = sizeof(T) == sizeof(Wide) };

// Returns their sum.
static inline Wide exponentiate(const T *x, T *y, long n, Wide peak) {
    const long whole = n / LANES * LANES;
    double total = 0;
    vector sums = {0};
    if (whole < n) {
        mask lanes;
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
        const vector last = exponential(load(x + n - LANES) - peak);
        if (KEPT) store(y + n - LANES, last);
        sums = (vector)((mask)last & (lanes >= (int)(whole + LANES - n)));  // the overlap is summed below
    }
    for (long start = 0; start < whole; start += PIECE, sums = (vector){0}) {
        const long end = whole - start < PIECE ? whole : start + PIECE;
#pragma GCC unroll 2
        for (long i = start; i < end; i += LANES) {
            const vector values = exponential(load(x + i) - peak);
            if (KEPT) store(y + i, values);
            sums += values;
        }
        total += lane_sum(sums);
    }
    return total;
}

static inline void scale(const T *x, T *y, long n, Wide peak, Wide factor) {
    const vector last = (KEPT ? load(y + n - LANES) : exponential(load(x + n - LANES) - peak)) * factor;
    for (long i = 0; i + LANES <= n; i += LANES)
        store(y + i, (KEPT ? load(y + i) : exponential(load(x + i) - peak)) * factor);
    store(y + n - LANES, last);
}

void along_rows(const T *x, T *y, long m, long n) {
    for (long top = 0; top < m; top += ROWS, x += ROWS * n, y += ROWS * n) {
        const int rows = m - top < ROWS ? m - top : ROWS;
        Wide peaks[ROWS], factors[ROWS];
        for (int i = 0; i < rows; i++) peaks[i] = peak_of(x + i * n, n);
        for (int i = 0; i < rows; i++) factors[i] = 1 / exponentiate(x + i * n, y + i * n, n, peaks[i]);
        for (int i = 0; i < rows; i++) scale(x + i * n, y + i * n, n, peaks[i], factors[i]);
    }
}
