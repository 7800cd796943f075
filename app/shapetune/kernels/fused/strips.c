// Strips of ITEMS vectors of VEC elements, which the compiler turns into vector instructions. "formula.h" is made
// from the expression: FORMULA reads the arrays' elements as x[i], and the scalars and constants as s[i].
#include <stdint.h>
#include <string.h>
#include <tgmath.h>

#include "formula.h"

#if BYTES == 8
typedef double Wide;
#else
typedef float Wide;
#endif
#define OPERATION static inline
#define inf INFINITY
#include "operations.h"

enum { STRIP = VEC * ITEMS };

#if BFLOAT16  // C sees its bits, which are the upper half of a float's
static inline float widen(T element) {
    const uint32_t bits = (uint32_t)element << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline T narrow(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, ties to even
}
#else
static inline Wide widen(T element) { return element; }
static inline T narrow(Wide value) { return value; }
#endif

static inline __attribute__((always_inline)) T evaluate(const T *const *arrays, long i, const Wide *s) {
    Wide x[ARRAY_COUNT];
#pragma GCC unroll 16
    for (int k = 0; k < ARRAY_COUNT; k++) x[k] = widen(arrays[k][i]);
    return narrow(FORMULA);
}

void strips(PARAMETERS, T *restrict out, long n) {
    const T *const arrays[] = {ARRAYS};
    const Wide numbers[] = {NUMBERS};
    if (n < STRIP) {
        for (long i = 0; i < n; i++) out[i] = evaluate(arrays, i, numbers);
        return;
    }
    // The second strip overlaps the first so as to be aligned, which NumPy's arrays are not. The last overlaps too.
    long start = 0, next = STRIP - (uintptr_t)out / sizeof(T) % VEC;
    for (;; next += STRIP) {
#pragma GCC unroll 8
        for (int item = 0; item < ITEMS; item++)
#pragma omp simd simdlen(VEC)
            for (int lane = 0; lane < VEC; lane++) {
                const long i = start + item * VEC + lane;
                out[i] = evaluate(arrays, i, numbers);
            }
        if (start == n - STRIP) return;
        start = next < n - STRIP ? next : n - STRIP;
    }
}
