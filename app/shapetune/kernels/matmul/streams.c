// For a flat a or a short k, where copying panels does not pay. DEPTH rows of b at a time are read where they
// lie, from end to end, and added into ROWS rows of c.
#include "vector.h"

enum { VECTORS = ROWS == 1 ? 4 : 2, WIDTH = VECTORS * LANES };

void streams(const T *a, const T *b, T *c, long m, long n, long k) {
    const long whole = n / WIDTH * WIDTH;
    for (long top = 0; top < m; top += ROWS)
        for (long front = 0; front < k; front += DEPTH) {
            const long depth = k - front < DEPTH ? k - front : DEPTH;
            // Past the last row it is computed again, and not stored.
            const T *rows[ROWS], *slice = b + front * n;
            for (int i = 0; i < ROWS; i++) rows[i] = a + (top + i < m ? top + i : m - 1) * k + front;

            for (long left = 0; left < whole; left += WIDTH) {
                vector sums[ROWS][VECTORS];
                for (int i = 0; i < ROWS; i++)
                    for (int j = 0; j < VECTORS; j++) sums[i][j] = (vector){0};
                for (long p = 0; p < depth; p++)
                    for (int i = 0; i < ROWS; i++)
                        for (int j = 0; j < VECTORS; j++)
                            sums[i][j] += rows[i][p] * load(slice + p * n + left + j * LANES);
#pragma GCC unroll 8
                for (int i = 0; i < ROWS; i++) {
                    if (top + i >= m) break;
                    T *to = c + (top + i) * n + left;
                    for (int j = 0; j < VECTORS; j++)
                        store(to + j * LANES, front ? load(to + j * LANES) + sums[i][j] : sums[i][j]);
                }
            }
            for (int i = 0; i < ROWS && top + i < m; i++)
                for (long j = whole; j < n; j++) {
                    T sum = 0;
                    for (long p = 0; p < depth; p++) sum += rows[i][p] * slice[p * n + j];
                    c[(top + i) * n + j] = front ? c[(top + i) * n + j] + sum : sum;
                }
        }
}
