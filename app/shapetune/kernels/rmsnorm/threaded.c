// Large matrices, with a thread for each SHARE elements.
#include "along_rows.c"
#include "threads.h"

typedef struct { const T *x; const W *weight; T *y; double eps; long n; } Rows;

static void some_rows(const void *call, long top, long count) {
    const Rows *all = call;
    along_rows(all->x + top * all->n, all->weight, all->y + top * all->n, all->eps, count, all->n);
}

void threaded(const T *x, const W *weight, T *y, double eps, long m, long n) {
    share_out(some_rows, &(Rows){x, weight, y, eps, n}, m, 1, 1 + m * n / SHARE);
}
