// Vectors of T as wide as this CPU's, in GCC's and Clang's own notation. The set defines VECTOR_BYTES.
#ifndef VECTOR_H
#define VECTOR_H
#include <string.h>

typedef T vector __attribute__((vector_size(VECTOR_BYTES)));
enum { LANES = VECTOR_BYTES / sizeof(T) };

// At any alignment.
static inline vector load(const T *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline void store(T *to, vector value) { memcpy(to, &value, sizeof value); }

static inline vector broadcast(T value) { return value - (vector){0}; }

static inline T lane_sum(vector value) {
    typedef T quad __attribute__((vector_size(16)));
    quad quads[VECTOR_BYTES / 16];
    memcpy(quads, &value, sizeof value);
    for (int i = 1; i < VECTOR_BYTES / 16; i++) quads[0] += quads[i];
    return sizeof(T) == 8 ? quads[0][0] + quads[0][1] : (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}
#endif
