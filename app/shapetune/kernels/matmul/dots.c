// For a narrow b, down to a vector: each element of c is a dot product along k, ROWS of them at a time.
#include "vector.h"

enum { DEPTH = 2048 };

void dots(const T *a, const T *b, T *c, long m, long n, long k) {
    T column[DEPTH];
    for (long front = 0; front < k; front += DEPTH) {
        long depth = k - front < DEPTH ? k - front : DEPTH, whole = depth / LANES * LANES;
        for (long j = 0; j < n; j++) {
            for (long p = 0; p < depth; p++) column[p] = b[TRANSPOSED ? j * k + front + p : (front + p) * n + j];

            for (long top = 0; top < m; top += ROWS) {
                // Past the last row it is computed again, and not stored.
                const T *rows[ROWS];
                vector sums[ROWS];
                for (int i = 0; i < ROWS; i++) {
                    rows[i] = a + (top + i < m ? top + i : m - 1) * k + front;
                    sums[i] = (vector){0};
                }
                for (long p = 0; p < whole; p += LANES)
                    for (int i = 0; i < ROWS; i++) sums[i] += load(rows[i] + p) * load(column + p);

                for (int i = 0; i < ROWS && top + i < m; i++) {
                    T sum = (front ? c[(top + i) * n + j] : 0) + lane_sum(sums[i]);
                    for (long p = whole; p < depth; p++) sum += rows[i][p] * column[p];
                    c[(top + i) * n + j] = sum;
                }
            }
        }
    }
}
