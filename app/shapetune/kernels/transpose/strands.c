// For a few rows or columns. With their number a constant, the compiler turns each loop into shuffles.
#include <string.h>

static inline void weave(const T *restrict x, T *restrict y, int rows, long n) {
    for (long j = 0; j < n; j++)
        for (int i = 0; i < rows; i++) y[j * rows + i] = x[i * n + j];
}

static inline void unweave(const T *restrict x, T *restrict y, long m, int columns) {
#pragma GCC ivdep
    for (long i = 0; i < m; i++)
        for (int j = 0; j < columns; j++) y[j * m + i] = x[i * columns + j];
}

static inline void turn_matrix(const T *x, T *y, long m, long n) {
    if (m == 1 || n == 1) memcpy(y, x, m * n * sizeof(T));
    else if (m == 2) weave(x, y, 2, n);
    else if (n == 2) unweave(x, y, m, 2);
    else if (m == 3) weave(x, y, 3, n);
    else if (n == 3) unweave(x, y, m, 3);
    else if (m == 4) weave(x, y, 4, n);
    else if (n == 4) unweave(x, y, m, 4);
    else if (m < n) weave(x, y, m, n);
    else unweave(x, y, m, n);
}

void strands(const T *x, T *y, long m, long n, long count) {
    for (long i = 0; i < count; i++) turn_matrix(x + i * m * n, y + i * m * n, m, n);
}
