// Finds the scales of ROWS rows before it uses any, so that one row's square root overlaps the next row's sum.
#include <math.h>

#include "row_sum.h"

void along_rows(const T *restrict x, const W *restrict weight, T *restrict y, double eps, long m, long n) {
    const double share = 1.0 / n;
    for (long top = 0; top < m; top += ROWS) {
        const int rows = m - top < ROWS ? m - top : ROWS;
        Wide scales[ROWS];
        for (int i = 0; i < rows; i++) scales[i] = 1 / sqrt(row_sum(x + (top + i) * n, n, 1) * share + eps);
        for (int i = 0; i < rows; i++) {
            const long start = (top + i) * n;
            long j = 0;
            for (; j + LANES <= n; j += LANES) store(y + start + j, load(x + start + j) * scales[i] * load(weight + j));
            for (int left = (n - j) % LANES; left; left--, j++)
                y[start + j] = narrow(widen(x[start + j]) * scales[i] * widen(weight[j]));
        }
    }
}
