#include "row_sum.h"

void along_rows(const T *x, T *y, long m, long n) {
    for (long row = 0; row < m; row++) y[row] = narrow(row_sum(x + row * n, n, 0));
}
