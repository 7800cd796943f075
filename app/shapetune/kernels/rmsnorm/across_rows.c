#include <tgmath.h>

#include "columns.h"

void across_rows(const T *x, const T *weight, T *y, double eps, long m, long n) {
    vector columns[LONGEST];
    for (long row = 0; row < m; row += LANES) {
        const long start = group_start(row, m) * n;
        vector squares = {0};
        for (long j = 0; j < n; j++) {
            columns[j] = load_column(x + start + j, n);
            squares += columns[j] * columns[j];
        }
        T roots[LANES];
        store(roots, squares / (T)n + (T)eps);
        for (int lane = 0; lane < LANES; lane++) roots[lane] = sqrt(roots[lane]);
        const vector scales = 1 / load(roots);
        for (long j = 0; j < n; j++) store_column(y + start + j, n, columns[j] * scales * weight[j]);
    }
}
