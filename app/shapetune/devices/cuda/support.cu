// The CUDA device's own kernels. One cubin serves every dtype, so checking never waits for a compiler.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

typedef unsigned long long u64;
#define KERNEL extern "C" __global__ void
#define EACH(i, n) \
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < (n); i += gridDim.x * (u64)blockDim.x)

// In the order of `_TYPE_CODES` in device.py.
enum { F16, BF16, F32, F64, E4M3, E5M2, I8, U8, I16, U16, I32, U32, I64, U64 };

__device__ double load(const void *p, int type, u64 i) {
    switch (type) {
    case F16: return __half2float(((const __half *)p)[i]);
    case BF16: return __bfloat162float(((const __nv_bfloat16 *)p)[i]);
    case F32: return ((const float *)p)[i];
    case F64: return ((const double *)p)[i];
    case E4M3: return (float)((const __nv_fp8_e4m3 *)p)[i];
    case E5M2: return (float)((const __nv_fp8_e5m2 *)p)[i];
    case I8: return ((const signed char *)p)[i];
    case U8: return ((const unsigned char *)p)[i];
    case I16: return ((const short *)p)[i];
    case U16: return ((const unsigned short *)p)[i];
    case I32: return ((const int *)p)[i];
    case U32: return ((const unsigned *)p)[i];
    case I64: return ((const long long *)p)[i];
    default: return ((const u64 *)p)[i];
    }
}

// SplitMix64's output function.
__device__ u64 scramble(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

KERNEL randomize(void *p, int type, u64 n, double low, double high, u64 seed) {
    EACH(i, n) {
        double x = low + (high - low) * ((scramble(seed + i * 0x9e3779b97f4a7c15ull) >> 11) * 0x1p-53);
        if (type == F16) ((__half *)p)[i] = __float2half(x);
        if (type == BF16) ((__nv_bfloat16 *)p)[i] = __float2bfloat16(x);
        if (type == F32) ((float *)p)[i] = x;
        if (type == F64) ((double *)p)[i] = x;
        if (type == E4M3) ((__nv_fp8_e4m3 *)p)[i] = __nv_fp8_e4m3((float)x);
        if (type == E5M2) ((__nv_fp8_e5m2 *)p)[i] = __nv_fp8_e5m2((float)x);
    }
}

// The searches report `n - index`, so that a cleared result means "none" and the maximum is the first.
KERNEL first_difference(u64 *result, const unsigned char *a, const unsigned char *b, u64 n) {
    u64 wide = ((u64)a | (u64)b) % 16 ? 0 : n / 16;
    EACH(i, wide) {
        uint4 x = ((const uint4 *)a)[i], y = ((const uint4 *)b)[i];
        if (x.x != y.x || x.y != y.y || x.z != y.z || x.w != y.w) {
            u64 at = 16 * i;
            while (a[at] == b[at]) at++;
            atomicMax(result, n - at);
            return;
        }
    }
    EACH(i, n - 16 * wide) if (a[16 * wide + i] != b[16 * wide + i]) {
        atomicMax(result, n - 16 * wide - i);
        return;
    }
}

KERNEL first_mismatch(u64 *result, const void *a, const void *b, int type, u64 n, double rtol, double atol) {
    EACH(i, n) {
        double got = load(a, type, i), wanted = load(b, type, i);
        bool close = fabs(got - wanted) - rtol * fabs(wanted) <= atol;
        if (!close && got != wanted && !(isnan(got) && isnan(wanted))) {
            atomicMax(result, n - i);
            return;
        }
    }
}

KERNEL checksum(u64 *result, const u64 *words, u64 n) {
    u64 sum = 0;
    EACH(i, n) sum += words[i];
    for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(result, sum);
}

// 2 * 8 * rounds operations a thread.
KERNEL multiply_add(float *sink, float factor, int rounds) {
    float chains[8];
    for (int c = 0; c < 8; c++) chains[c] = threadIdx.x + c;
#pragma unroll 64
    for (int i = 0; i < rounds; i++)
        for (int c = 0; c < 8; c++) chains[c] = chains[c] * factor + 0.25f;
    for (int c = 1; c < 8; c++) chains[0] += chains[c];
    if (chains[0] < 0) *sink = chains[0];
}
