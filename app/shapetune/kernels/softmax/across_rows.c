#include "columns.h"
#include "exponential.h"

void across_rows(const T *x, T *y, long m, long n) {
    vector columns[LONGEST];
    for (long top = 0; top < m; top += LANES, x += LANES * n, y += LANES * n) {
        const int rows = rows_from(top, m);
        vector peaks = broadcast(-__builtin_inff()), totals = {0};
        for (long j = 0; j < n; j++) peaks = larger(peaks, columns[j] = load_column(x + j, n, rows));
        for (long j = 0; j < n; j++) totals += columns[j] = exponential(columns[j] - peaks);
        const vector factors = 1 / totals;
        for (long j = 0; j < n; j++) store_column(y + j, n, rows, columns[j] * factors);
    }
}
