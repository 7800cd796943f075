// Tiles of ROWS x COLUMNS stay in the cache, and squares 16 bytes wide are turned over in registers.
// Elements move as integers, so every bit is kept.
#include <stdint.h>
#include <string.h>

#if BYTES == 2
typedef uint16_t element;
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#elif BYTES == 4
typedef uint32_t element;
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#else
typedef uint64_t element;
#define LOW_HALVES 0, 2
#define HIGH_HALVES 1, 3
#endif

typedef element line __attribute__((vector_size(16)));
enum { SIDE = 16 / BYTES };

#ifdef __clang__
#define INTERLEAVE(a, b, halves) __builtin_shufflevector(a, b, halves)
#else
#define INTERLEAVE(a, b, halves) __builtin_shuffle(a, b, (line){halves})
#endif

// Interleaving the top half's lines with the bottom half's, log2(SIDE) times, transposes them.
static inline void turn_square(const element *from, long n, element *to, long m) {
    line lines[SIDE], next[SIDE];
    for (int i = 0; i < SIDE; i++) memcpy(&lines[i], from + i * n, 16);
    for (int done = 1; done < SIDE; done *= 2) {
        for (int i = 0; i < SIDE / 2; i++) {
            next[2 * i] = INTERLEAVE(lines[i], lines[i + SIDE / 2], LOW_HALVES);
            next[2 * i + 1] = INTERLEAVE(lines[i], lines[i + SIDE / 2], HIGH_HALVES);
        }
        for (int i = 0; i < SIDE; i++) lines[i] = next[i];
    }
    for (int i = 0; i < SIDE; i++) memcpy(to + i * m, &lines[i], 16);
}

// The last square of each row and column overlaps the one before it, so m and n are SIDE at least.
static inline void turn_matrix(const element *x, element *y, long m, long n) {
    for (long left = 0; left < n; left += COLUMNS)
        for (long top = 0; top < m; top += ROWS) {
            const long bottom = m - top < ROWS ? m : top + ROWS, right = n - left < COLUMNS ? n : left + COLUMNS;
            for (long j = left; j < right; j += SIDE) {
                const long column = j + SIDE <= n ? j : n - SIDE;
                for (long i = top; i < bottom; i += SIDE) {
                    const long row = i + SIDE <= m ? i : m - SIDE;
                    turn_square(x + row * n + column, n, y + column * m + row, m);
                }
            }
        }
}

void squares(const element *x, element *y, long m, long n, long count) {
    for (long i = 0; i < count; i++) turn_matrix(x + i * m * n, y + i * m * n, m, n);
}
