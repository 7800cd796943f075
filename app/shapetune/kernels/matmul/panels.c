// Copies a panel of b, DEPTH deep and VECTORS vectors wide, to where it stays in the L1 cache, and runs
// every ROWS rows of a past it with the sums held in registers.
#include "vector.h"

enum { WIDTH = VECTORS * LANES };

// Whole rows are the common case, and copy as a few vectors.
static inline void copy_row(void *to, const void *from, long columns, size_t bytes) {
    if (columns == WIDTH) memcpy(to, from, WIDTH * bytes);
    else memcpy(to, from, columns * bytes);
}

static inline void fill(vector panel[][VECTORS], const T *b, long n, long k, long front, long depth, long left,
                        long columns) {
    T row[WIDTH] = {0};
    for (long p = 0; p < depth; p++) {
        if (TRANSPOSED) for (long j = 0; j < columns; j++) row[j] = b[(left + j) * k + front + p];
        else copy_row(row, b + (front + p) * n + left, columns, sizeof(T));
        for (int j = 0; j < VECTORS; j++) panel[p][j] = load(row + j * LANES);
    }
}

// `partial` holds c's sums from one depth to the next, and may be c itself.
void wide_panels(const T *a, const T *b, T *c, long m, long n, long k, void *partial) {
    vector panel[DEPTH][VECTORS];
    for (long front = 0; front < k; front += DEPTH) {
        long depth = k - front < DEPTH ? k - front : DEPTH;
        for (long left = 0; left < n; left += WIDTH) {
            long columns = n - left < WIDTH ? n - left : WIDTH;
            fill(panel, b, n, k, front, depth, left, columns);

            for (long top = 0; top < m; top += ROWS) {
                // Past the last row it is computed again, and not stored.
                const T *rows[ROWS];
                for (int i = 0; i < ROWS; i++) rows[i] = a + (top + i < m ? top + i : m - 1) * k + front;
                vector sums[ROWS][VECTORS];
                for (int i = 0; i < ROWS; i++)
                    for (int j = 0; j < VECTORS; j++) sums[i][j] = (vector){0};
                for (long p = 0; p < depth; p++)
                    for (int i = 0; i < ROWS; i++)
                        for (int j = 0; j < VECTORS; j++) sums[i][j] += widen(rows[i][p]) * panel[p][j];

#pragma GCC unroll 8
                for (int i = 0; i < ROWS; i++) {
                    if (top + i >= m) break;
                    const long at = (top + i) * n + left;
                    vector total[VECTORS] = {{0}};
                    if (front) copy_row(total, (Wide *)partial + at, columns, sizeof(Wide));
                    for (int j = 0; j < VECTORS; j++) total[j] += sums[i][j];
                    copy_row((Wide *)partial + at, total, columns, sizeof(Wide));
                }
            }
        }
    }
    if (sizeof(T) == sizeof(Wide)) return;
    long at = 0;
    for (; at + LANES <= m * n; at += LANES) store(c + at, load((Wide *)partial + at));
    for (; at < m * n; at++) c[at] = narrow(((Wide *)partial)[at]);
}

void panels(const T *a, const T *b, T *c, long m, long n, long k) { wide_panels(a, b, c, m, n, k, c); }
