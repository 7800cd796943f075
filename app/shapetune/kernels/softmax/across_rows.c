#include "columns.h"
#include "exponential.h"

void across_rows(const float *x, float *y, long m, long n) {
    vector columns[LONGEST];
    for (long row = 0; row < m; row += LANES) {
        const long start = group_start(row, m) * n;
        vector peaks = broadcast(-__builtin_inff()), totals = {0};
        for (long j = 0; j < n; j++) peaks = larger(peaks, columns[j] = load_column(x + start + j, n));
        for (long j = 0; j < n; j++) totals += columns[j] = exponential(columns[j] - peaks);
        const vector factors = 1 / totals;
        for (long j = 0; j < n; j++) store_column(y + start + j, n, columns[j] * factors);
    }
}
