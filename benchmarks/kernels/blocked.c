// A matrix product, blocked for registers and for the caches.
//
// A tile of C, ROWS by VECTORS vectors of LANES floats, stays in registers for DEPTH steps along K. Each panel of
// B serves TILES tiles, one below the other; with PACK it is first copied, so that its rows are adjacent.

#define WIDTH (VECTORS * LANES)
#define MIN(x, y) ((x) < (y) ? (x) : (y))

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// Past the last row of A, that row is read again.
static inline void tile(const float *a, long k, long rows, const float *b, long b_stride, long depth, float *c,
                        long c_stride, int add) {
    vector sums[ROWS][VECTORS];
    const float *a_rows[ROWS];
#pragma GCC unroll 8
    for (int i = 0; i < ROWS; i++) {
        a_rows[i] = a + MIN(i, rows - 1) * k;
        for (int j = 0; j < VECTORS; j++) sums[i][j] = add ? ((vector *)(c + i * c_stride))[j] : (vector){0};
    }
    for (long p = 0; p < depth; p++)
#pragma GCC unroll 8
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < VECTORS; j++) sums[i][j] += a_rows[i][p] * ((const vector *)(b + p * b_stride))[j];
#pragma GCC unroll 8
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < VECTORS; j++) ((vector *)(c + i * c_stride))[j] = sums[i][j];
}

// For the edges. Out of line, it costs the compiler little.
__attribute__((noinline)) static void copy(float *to, long to_stride, const float *from, long from_stride, long rows,
                                           long columns) {
    for (long i = 0; i < rows; i++) __builtin_memcpy(to + i * to_stride, from + i * from_stride, 4 * columns);
}

void blocked(const float *restrict a, const float *restrict b, float *restrict c, int m, int n, int k) {
    _Alignas(64) float packed[DEPTH * WIDTH], edge[ROWS * WIDTH];
    __builtin_memset(packed, 0, sizeof packed);
    __builtin_memset(edge, 0, sizeof edge);
    for (long top = 0; top < m; top += TILES * ROWS)
        for (long front = 0; front < k; front += DEPTH)
            for (long left = 0; left < n; left += WIDTH) {
                long depth = MIN(DEPTH, k - front), columns = MIN(WIDTH, n - left);
                const float *panel = b + front * n + left;
                int pack = PACK || columns < WIDTH;
                if (columns < WIDTH)
                    copy(packed, WIDTH, panel, n, depth, columns);
                else if (PACK)
                    for (long p = 0; p < depth; p++)
                        for (int j = 0; j < VECTORS; j++)
                            ((vector *)(packed + p * WIDTH))[j] = ((const vector *)(panel + p * n))[j];

                for (long i = top; i < MIN(top + TILES * ROWS, m); i += ROWS) {
                    long rows = MIN(ROWS, m - i);
                    int whole = rows == ROWS && columns == WIDTH;
                    float *corner = c + i * n + left;
                    if (!whole && front) copy(edge, WIDTH, corner, n, rows, columns);
                    tile(a + i * k + front, k, rows, pack ? packed : panel, pack ? WIDTH : n, depth,
                         whole ? corner : edge, whole ? n : WIDTH, front > 0);
                    if (!whole) copy(corner, n, edge, WIDTH, rows, columns);
                }
            }
}
