// In place of matmul's header of this name: what the PTX ISA says that those instructions do.
#include "vector.cuh"

// A copy lands as late as it may, and its target holds NaN until then.
struct Copy { void *to; const void *from; long group; };
static Copy copies[host::MAX_THREADS][64];
static long started[host::MAX_THREADS], landed[host::MAX_THREADS], groups[host::MAX_THREADS];

void start_copy(void *to, const void *from) {
    *static_cast<uint4 *>(to) = {~0u, ~0u, ~0u, ~0u};
    copies[host::current][started[host::current]++ % 64] = {to, from, groups[host::current]};
}

void end_copy_group() { groups[host::current]++; }

template <int PENDING> void wait_for_copies() {
    for (long &next = landed[host::current]; next < started[host::current]; next++) {
        const Copy &copy = copies[host::current][next % 64];
        if (copy.group >= groups[host::current] - PENDING) break;
        *static_cast<uint4 *>(copy.to) = *static_cast<const uint4 *>(copy.from);
    }
}

// Lane 4g + t gets elements 2t and 2t + 1 of row g of each matrix, or of its column g.
void load_matrices(unsigned (&to)[4], const void *row, bool transposed = false) {
    struct Line { unsigned short elements[8]; } own;
    const uint4 bits = *static_cast<const uint4 *>(row);
    memcpy(&own, &bits, sizeof own);
    const Line *rows = host::exchange(own);
    const int g = host::lane() / 4, t = host::lane() % 4;
    for (int i = 0; i < 4; i++) {
        auto at = [&](int j) -> unsigned { return transposed ? rows[8 * i + j].elements[g] : rows[8 * i + g].elements[j]; };
        to[i] = at(2 * t) | at(2 * t + 1) << 16;
    }
}

void load_matrices_transposed(unsigned (&to)[4], const void *row) { load_matrices(to, row, true); }

// mma.m16n8k16. Lane 4g + t holds a's rows g and g + 8, and b's column g, at depths 2t, 2t + 1, 2t + 8 and 2t + 9.
template <typename U> void multiply_add(float (&c)[4], const unsigned (&a)[4], const unsigned *b) {
    U halves[12];
    memcpy(halves, a, 16), memcpy(halves + 8, b, 8);
    struct Fragments { float a[8], b[4]; } own;
    for (int i = 0; i < 12; i++) (i < 8 ? own.a[i] : own.b[i - 8]) = halves[i];
    const Fragments *all = host::exchange(own);
    const int g = host::lane() / 4, t = host::lane() % 4;
    for (int i = 0; i < 4; i++)
        for (int p = 0; p < 16; p++) {
            const int holder = p % 8 / 2, column = 2 * t + i % 2;
            c[i] += all[4 * g + holder].a[p / 8 * 4 + i / 2 * 2 + p % 2] * all[4 * column + holder].b[p / 8 * 2 + p % 2];
        }
}
