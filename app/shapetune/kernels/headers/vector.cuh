// Wide loads and stores, and the types that arithmetic is done in.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef long long Index;  // an array may have more than 2^31 elements

// Vectors move as plain bits. Left to itself, the compiler would split them into their items.
template <int BYTES> struct Bits;
template <> struct Bits<16> { typedef uint4 type; };
template <> struct Bits<8> { typedef uint2 type; };
template <> struct Bits<4> { typedef unsigned type; };
template <> struct Bits<2> { typedef unsigned short type; };

// WIDTH items, of up to 16 bytes in all, that move to or from global memory as one. An item is an element, or a
// packed pair of them. The address must be a multiple of the whole vector's size.
template <typename Item, int WIDTH> struct Vector {
    typedef typename Bits<sizeof(Item) * WIDTH>::type Raw;
    Item items[WIDTH];

    __device__ static Vector load(const void *from) {
        const Raw raw = *static_cast<const Raw *>(from);
        Vector vector;
        memcpy(&vector, &raw, sizeof raw);
        return vector;
    }

    __device__ void store(void *to) const {
        Raw raw;
        memcpy(&raw, this, sizeof raw);
        __stwb(static_cast<Raw *>(to), raw);  // an ordinary store, which the compiler cannot split
    }
};

// 16-bit elements are computed on as float.
template <typename Element> struct Widened { typedef float type; };
template <> struct Widened<double> { typedef double type; };
typedef Widened<T>::type Wide;

// An item's one or two elements, to and from Wide. A pair is rounded by a single instruction.
template <typename Element> __device__ void widen(Element item, Wide *to) { to[0] = Wide(item); }
template <typename Element> __device__ void narrow(const Wide *from, Element &item) { item = Element(from[0]); }
__device__ inline void widen(__half2 item, float *to) { to[0] = __low2float(item), to[1] = __high2float(item); }
__device__ inline void narrow(const float *from, __half2 &item) { item = __floats2half2_rn(from[0], from[1]); }
__device__ inline void widen(__nv_bfloat162 item, float *to) { to[0] = __low2float(item), to[1] = __high2float(item); }
__device__ inline void narrow(const float *from, __nv_bfloat162 &item) {
    item = __floats2bfloat162_rn(from[0], from[1]);
}
