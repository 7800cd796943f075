// Summing a row, with UNROLL independent vectors of sums.
#ifndef ROW_SUM_H
#define ROW_SUM_H
#include "vector.h"

// Each piece this long is summed from zero, so that the error of a long row does not grow with it.
enum { PIECE = 4096 };

// Of the elements, or of their squares.
static inline __attribute__((always_inline)) double row_sum(const T *row, long n, int squares) {
    double total = 0;
    long i = 0;
    while (i + LANES <= n) {
        const long end = n - i < PIECE ? n : i + PIECE;
        vector sums[UNROLL] = {{0}};
        for (; i + UNROLL * LANES <= end; i += UNROLL * LANES)
            for (int u = 0; u < UNROLL; u++) {
                const vector value = load(row + i + u * LANES);
                sums[u] += squares ? value * value : value;
            }
        for (; i + LANES <= end; i += LANES) sums[0] += squares ? load(row + i) * load(row + i) : load(row + i);
        for (int u = 1; u < UNROLL; u++) sums[0] += sums[u];
        total += lane_sum(sums[0]);
    }
    Wide rest = 0;
    for (int left = (n - i) % LANES; left; left--, i++) rest += squares ? widen(row[i]) * widen(row[i]) : widen(row[i]);
    return total + rest;
}
#endif
