// Copies a panel of b, DEPTH deep and VECTORS vectors wide, to where it stays in the L1 cache, and runs
// every ROWS rows of a past it with the sums held in registers.
#include "vector.h"

enum { WIDTH = VECTORS * LANES };

// Whole rows are the common case, and copy as a few vectors.
static inline void copy_row(void *to, const void *from, long columns) {
    if (columns == WIDTH) memcpy(to, from, WIDTH * sizeof(T));
    else memcpy(to, from, columns * sizeof(T));
}

void panels(const T *a, const T *b, T *c, long m, long n, long k) {
    vector panel[DEPTH][VECTORS];
    for (long front = 0; front < k; front += DEPTH) {
        long depth = k - front < DEPTH ? k - front : DEPTH;
        for (long left = 0; left < n; left += WIDTH) {
            long columns = n - left < WIDTH ? n - left : WIDTH;
            if (columns < WIDTH) memset(panel, 0, depth * sizeof panel[0]);
            for (long p = 0; p < depth; p++) copy_row(panel[p], b + (front + p) * n + left, columns);

            for (long top = 0; top < m; top += ROWS) {
                // Past the last row it is computed again, and not stored.
                const T *rows[ROWS];
                for (int i = 0; i < ROWS; i++) rows[i] = a + (top + i < m ? top + i : m - 1) * k + front;
                vector sums[ROWS][VECTORS];
                for (int i = 0; i < ROWS; i++)
                    for (int j = 0; j < VECTORS; j++) sums[i][j] = (vector){0};
                for (long p = 0; p < depth; p++)
                    for (int i = 0; i < ROWS; i++)
                        for (int j = 0; j < VECTORS; j++) sums[i][j] += rows[i][p] * panel[p][j];

#pragma GCC unroll 8
                for (int i = 0; i < ROWS; i++) {
                    if (top + i >= m) break;
                    vector total[VECTORS] = {{0}};
                    if (front) copy_row(total, c + (top + i) * n + left, columns);
                    for (int j = 0; j < VECTORS; j++) total[j] += sums[i][j];
                    copy_row(c + (top + i) * n + left, total, columns);
                }
            }
        }
    }
}
