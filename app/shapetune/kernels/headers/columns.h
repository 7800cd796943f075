// Rows too short for a vector of their own are taken LANES at a time, with one row in each lane.
#ifndef COLUMNS_H
#define COLUMNS_H
#include "vector.h"

// `at` is in the first of `rows` rows, which are n apart. Lanes past the last row repeat the first.
static inline vector load_column(const T *at, long n, int rows) {
    vector column;
    if (rows == LANES) {
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) column[lane] = widen(at[lane * n]);
    } else {
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) column[lane] = widen(at[(lane < rows ? lane : 0) * n]);
    }
    return column;
}

static inline void store_column(T *at, long n, int rows, vector values) {
    T column[LANES];
    store(column, values);
    if (rows == LANES) {
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) at[lane * n] = sizeof(T) == 2 ? column[lane] : values[lane];
    } else {
        for (int lane = 0; lane < rows; lane++) at[lane * n] = column[lane];
    }
}

static inline int rows_from(long top, long m) { return m - top < LANES ? m - top : LANES; }
#endif
