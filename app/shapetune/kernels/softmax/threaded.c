// Large matrices, with a thread for each SHARE elements.
#include "across_rows.c"
#include "along_rows.c"
#include "threads.h"

typedef struct { const T *x; T *y; long n; } Rows;

static void some_rows(const void *call, long top, long count) {
    const Rows *all = call;
    (all->n <= LONGEST ? across_rows : along_rows)(all->x + top * all->n, all->y + top * all->n, count, all->n);
}

void threaded(const T *x, T *y, long m, long n) {
    share_out(some_rows, &(Rows){x, y, n}, m, n <= LONGEST ? LANES : 1, 1 + m * n / SHARE);
}
