// The 16-bit types. Arithmetic is done in double and rounded once, as the instructions round.

template <int EXPONENT_BITS> struct Half {
    enum { FRACTION = 15 - EXPONENT_BITS, BIAS = (1 << (EXPONENT_BITS - 1)) - 1, INFINITE = 0x7fff >> FRACTION << FRACTION };
    unsigned short bits;

    Half() = default;
    Half(double value) {
        // Within one exponent the bits count steps, and a carry runs on into the next exponent.
        const double size = fabs(value);
        const int exponent = size >= ldexp(1, 1 - BIAS) && size < INFINITY ? ilogb(size) : 1 - BIAS;
        const double steps = ((exponent + BIAS - 1) << FRACTION) + nearbyint(ldexp(size, FRACTION - exponent));
        bits = value != value ? 0x7fff : (signbit(value) ? 0x8000 : 0) | (steps < INFINITE ? (int)steps : INFINITE);
    }

    operator float() const {
        const int size = bits & 0x7fff, exponent = size >> FRACTION ? size >> FRACTION : 1;
        const float value = size > INFINITE    ? NAN
                            : size == INFINITE ? INFINITY
                                               : ldexpf(size - ((exponent - 1) << FRACTION), exponent - BIAS - FRACTION);
        return bits & 0x8000 ? -value : value;
    }
};

template <typename H> struct alignas(4) Two { H x, y; };
typedef Half<5> __half;
typedef Half<8> __nv_bfloat16;
typedef Two<__half> __half2;
typedef Two<__nv_bfloat16> __nv_bfloat162;

static float __half2float(__half value) { return value; }
static float __bfloat162float(__nv_bfloat16 value) { return value; }
static __half __float2half(float value) { return value; }
static __nv_bfloat16 __float2bfloat16(float value) { return value; }
template <typename H> float __low2float(Two<H> pair) { return pair.x; }
template <typename H> float __high2float(Two<H> pair) { return pair.y; }
static __half2 __floats2half2_rn(float low, float high) { return {low, high}; }
static __nv_bfloat162 __floats2bfloat162_rn(float low, float high) { return {low, high}; }

#define PAIRED(name, result)                                                             \
    template <typename H> Two<H> name(Two<H> one, Two<H> two = {}, Two<H> three = {}) {  \
        auto each = [](double a, double b, double c) { return H(result); };              \
        return {each(one.x, two.x, three.x), each(one.y, two.y, three.y)};               \
    }
PAIRED(__hadd2, a + b)
PAIRED(__hsub2, a - b)
PAIRED(__hmul2, a * b)
PAIRED(__hfma2, a * b + c)
PAIRED(__hneg2, -a)
PAIRED(__habs2, fabs(a))
PAIRED(__hmin2_nan, a != a || b != b ? NAN : fmin(a, b))
PAIRED(__hmax2_nan, a != a || b != b ? NAN : fmax(a, b))

// The 8-bit types. As in cuda_fp8.h, conversions are explicit, and a value that is too large becomes the largest.
template <int EXPONENT_BITS, int LARGEST> struct Quarter {
    enum { FRACTION = 7 - EXPONENT_BITS, BIAS = (1 << (EXPONENT_BITS - 1)) - 1 };
    unsigned char bits;

    Quarter() = default;
    explicit Quarter(double value) {
        const double size = fmin(fabs(value), 1e6);
        const int exponent = size >= ldexp(1, 1 - BIAS) ? ilogb(size) : 1 - BIAS;
        const double steps = ((exponent + BIAS - 1) << FRACTION) + nearbyint(ldexp(size, FRACTION - exponent));
        bits = value != value ? 0x7f : (signbit(value) ? 0x80 : 0) | (steps < LARGEST ? (int)steps : LARGEST);
    }

    explicit operator float() const {
        const int size = bits & 0x7f, exponent = size >> FRACTION ? size >> FRACTION : 1;
        const float beyond = EXPONENT_BITS == 5 && size == LARGEST + 1 ? INFINITY : NAN;
        const float value = size > LARGEST ? beyond : ldexpf(size - ((exponent - 1) << FRACTION), exponent - BIAS - FRACTION);
        return bits & 0x80 ? -value : value;
    }
};

typedef Quarter<4, 0x7e> __nv_fp8_e4m3;
typedef Quarter<5, 0x7b> __nv_fp8_e5m2;
