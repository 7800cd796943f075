// For a transposed b, as a linear layer's weight is: both operands run along k, so nothing is copied. ROWS rows of a
// meet COLUMNS columns of b, with each pair's sums in a vector of its own.
#include "vector.h"

enum { BAND = 64 };  // rows of a that stay in the cache while all of b goes past

static inline __attribute__((always_inline)) void tile(const T *a, const T *b, T *c, long m, long n, long k, long top,
                                                       long left) {
    // Past the last row or column it is computed again, and not stored.
    const T *rows[ROWS], *columns[COLUMNS];
    for (int i = 0; i < ROWS; i++) rows[i] = a + (top + i < m ? top + i : m - 1) * k;
    for (int j = 0; j < COLUMNS; j++) columns[j] = b + (left + j < n ? left + j : n - 1) * k;
    const long whole = k / LANES * LANES;
    vector sums[ROWS][COLUMNS] = {{{0}}};
    for (long p = 0; p < whole; p += LANES)
#pragma GCC unroll 8
        for (int j = 0; j < COLUMNS; j++) {
            const vector column = load(columns[j] + p);
#pragma GCC unroll 8
            for (int i = 0; i < ROWS; i++) sums[i][j] += load(rows[i] + p) * column;
        }

    Wide totals[ROWS][COLUMNS];
#pragma GCC unroll 8
    for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 8
        for (int j = 0; j < COLUMNS; j++) totals[i][j] = lane_sum(sums[i][j]);
    for (long p = whole; p < k; p++)
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++) totals[i][j] += widen(rows[i][p]) * widen(columns[j][p]);
    for (int i = 0; i < ROWS && top + i < m; i++)
        for (int j = 0; j < COLUMNS && left + j < n; j++) c[(top + i) * n + left + j] = narrow(totals[i][j]);
}

static void dot_columns(const T *a, const T *b, T *c, long m, long n, long k, long first, long end) {
    for (long band = 0; band < m; band += BAND)
        for (long left = first; left < end; left += COLUMNS)
            for (long top = band; top < m && top < band + BAND; top += ROWS) tile(a, b, c, m, n, k, top, left);
}

void row_dots(const T *a, const T *b, T *c, long m, long n, long k) { dot_columns(a, b, c, m, n, k, 0, n); }
