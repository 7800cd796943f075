#include "columns.h"

void across_rows(const T *x, T *y, long m, long n) {
    for (long row = 0; row < m; row += LANES) {
        const long top = group_start(row, m);
        vector sums = {0};
        for (long j = 0; j < n; j++) sums += load_column(x + top * n + j, n);
        store(y + top, sums);
    }
}
