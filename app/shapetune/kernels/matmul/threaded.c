// `row_dots` with b's columns shared out, and a thread for each SHARE products.
#include "row_dots.c"
#include "threads.h"

typedef struct { const T *a, *b; T *c; long m, n, k; } Product;

static void some_columns(const void *call, long first, long count) {
    const Product *all = call;
    dot_columns(all->a, all->b, all->c, all->m, all->n, all->k, first, first + count);
}

void threaded(const T *a, const T *b, T *c, long m, long n, long k) {
    // With few rows the time goes in reading b, which costs as much as four of them.
    share_out(some_columns, &(Product){a, b, c, m, n, k}, n, COLUMNS, 1 + (double)(m < 4 ? 4 : m) * n * k / SHARE);
}
