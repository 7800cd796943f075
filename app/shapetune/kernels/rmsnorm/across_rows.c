#include <tgmath.h>

#include "columns.h"

void across_rows(const T *x, const W *weight, T *y, double eps, long m, long n) {
    vector columns[LONGEST];
    for (long top = 0; top < m; top += LANES, x += LANES * n, y += LANES * n) {
        const int rows = rows_from(top, m);
        vector squares = {0};
        for (long j = 0; j < n; j++) {
            columns[j] = load_column(x + j, n, rows);
            squares += columns[j] * columns[j];
        }
        const vector means = squares / (Wide)n + (Wide)eps;
        Wide roots[LANES];
        for (int lane = 0; lane < LANES; lane++) roots[lane] = sqrt(means[lane]);
        const vector scales = 1 / load(roots);
        for (long j = 0; j < n; j++) store_column(y + j, n, rows, columns[j] * scales * widen(weight[j]));
    }
}
