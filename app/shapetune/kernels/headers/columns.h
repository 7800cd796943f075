// Rows too short for a vector of their own are taken LANES at a time, with one row in each lane.
#ifndef COLUMNS_H
#define COLUMNS_H
#include "vector.h"

// `at` is in the first of the rows, which are n apart.
static inline vector load_column(const T *at, long n) {
    vector column;
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++) column[lane] = at[lane * n];
    return column;
}

static inline void store_column(T *at, long n, vector column) {
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++) at[lane * n] = column[lane];
}

// The last group overlaps the one before it, so there must be LANES rows at least.
static inline long group_start(long row, long m) { return row + LANES <= m ? row : m - LANES; }
#endif
