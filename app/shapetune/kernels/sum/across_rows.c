#include "columns.h"

void across_rows(const T *x, T *y, long m, long n) {
    for (long top = 0; top < m; top += LANES) {
        const int rows = rows_from(top, m);
        vector sums = {0};
        for (long j = 0; j < n; j++) sums += load_column(x + top * n + j, n, rows);
        store_column(y + top, 1, rows, sums);
    }
}
