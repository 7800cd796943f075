// Vectors as wide as this CPU's, in GCC's and Clang's own notation. The set defines VECTOR_BYTES.
//
// Arithmetic is done in Wide, which is float for the 16-bit types. `load` and `store` convert, by the pointer's type.
#ifndef VECTOR_H
#define VECTOR_H
#include <string.h>

typedef __typeof__(_Generic((T)0, double: 0.0, default: 0.0f)) Wide;
enum { LANES = VECTOR_BYTES / sizeof(Wide) };
typedef Wide vector __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(LANES * 4)));
typedef unsigned words __attribute__((vector_size(LANES * 4)));
typedef unsigned short shorts __attribute__((vector_size(LANES * 2)));

// C sees a bfloat16 as an unsigned short.
#define IS_A(type, pointer) __builtin_types_compatible_p(__typeof__(*(pointer)), type)
#define load(from) load_as(from, sizeof *(from), IS_A(unsigned short, from))
#define CHOOSE(mask, yes, no) (((words)(mask) & (yes)) | (~(words)(mask) & (no)))

// GCC 12 would convert float16 one lane at a time. Rounding is to the nearest, and ties to even.
#if VECTOR_BYTES == 64 && defined __AVX512F__ || VECTOR_BYTES == 32 && defined __F16C__
static inline floats from_float16(shorts halves) {
    floats value;
    __asm__("vcvtph2ps %1, %0" : "=x"(value) : "x"(halves));
    return value;
}

static inline shorts to_float16(floats value) {
    shorts halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(value));
    return halves;
}
#else
static inline floats from_float16(shorts halves) {
    const words half = __builtin_convertvector(halves, words), size = (half & 0x7fff) << 13;
    const words normal = size + (112 << 23), tiny = (words)((floats)(normal + (1 << 23)) - 0x1p-14f);
    const words finite = CHOOSE(size < 1 << 23, tiny, normal);
    return (floats)(CHOOSE(size >= 31 << 23, size | 255 << 23, finite) | (half & 0x8000) << 16);
}

static inline shorts to_float16(floats value) {
    const words size = (words)value & 0x7fffffff, tiny = (words)((floats)size + 0.5f) - (126 << 23);
    const words finite = CHOOSE(size < 113 << 23, tiny, (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13);
    const words half = CHOOSE(size >= 143 << 23, 0x7c00 | ((words)(value != value) & 0x200), finite);
    return __builtin_convertvector(half | ((words)value >> 16 & 0x8000), shorts);
}
#endif

static inline shorts to_bfloat16(floats value) {
    const words rounded = ((words)value + 0x7fff + ((words)value >> 16 & 1)) >> 16;
    return __builtin_convertvector(CHOOSE(value != value, 0x7fc0, rounded), shorts);
}

// At any alignment.
static inline __attribute__((always_inline)) vector load_as(const void *from, size_t bytes, int is_bfloat16) {
    vector same;
    floats value;
    shorts halves;
    if (bytes == sizeof(Wide)) return memcpy(&same, from, sizeof same), same;
    if (bytes == 4) return memcpy(&value, from, sizeof value), __builtin_convertvector(value, vector);
    memcpy(&halves, from, sizeof halves);
    value = is_bfloat16 ? (floats)(__builtin_convertvector(halves, words) << 16) : from_float16(halves);
    return __builtin_convertvector(value, vector);
}

static inline void store(T *to, vector value) {
    if (sizeof(T) == sizeof(Wide)) return (void)memcpy(to, &value, sizeof value);
    const floats single = __builtin_convertvector(value, floats);
    const shorts halves = IS_A(unsigned short, to) ? to_bfloat16(single) : to_float16(single);
    memcpy(to, &halves, sizeof halves);
}

// One element, of any of the types.
#define widen(element) (IS_A(unsigned short, &(element)) ? from_bfloat16(&(element)) : (Wide)(element))

static inline float from_bfloat16(const void *element) {
    const union { unsigned bits; float value; } both = {(unsigned)*(const unsigned short *)element << 16};
    return both.value;
}

static inline T narrow(Wide value) {
    return IS_A(unsigned short, (T *)0) ? (T)to_bfloat16((floats){value})[0] : (T)value;
}

static inline vector broadcast(Wide value) { return value - (vector){0}; }

static inline Wide lane_sum(vector value) {
    typedef Wide quad __attribute__((vector_size(16)));
    quad quads[VECTOR_BYTES / 16];
    memcpy(quads, &value, sizeof value);
    for (int i = 1; i < VECTOR_BYTES / 16; i++) quads[0] += quads[i];
    return sizeof(Wide) == 8 ? quads[0][0] + quads[0][1] : (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}
#endif
