#include <assert.h>
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>

using namespace std;

struct Padded {
    char first;
    double second;
};
static_assert(offsetof(Padded, second) == 8, "");
static_assert(sizeof(int8_t) == 1 && sizeof(std::uint16_t) == 2 && sizeof(uint32_t) == 4 && sizeof(uintptr_t) == 8, "");
static_assert(INT32_MAX == 2147483647 && INT_MIN == -INT_MAX - 1 && UINT64_MAX + 1 == 0 && CHAR_BIT == 8, "");
static_assert(INT64_C(1) << 40 == 1099511627776 && SIZE_MAX == UINT64_MAX, "");
static_assert(FLT_EPSILON == 1.0f / (1 << 23) && FLT_MAX < DBL_MAX, "");
static_assert(INFINITY > FLT_MAX && HUGE_VAL > DBL_MAX && sizeof(NAN) == 4, "");
static_assert(M_PI == 3.141592653589793 && M_SQRT1_2 == 0.7071067811865476 && M_LOG2E == 1.4426950408889634, "");
static_assert(std::clamp(7, 1, 5) == 5 && std::min(2, 3) == 2 && std::max(2, 3) == 3, "");
static_assert(sizeof(std::exp(1.0f)) == 4 && sizeof(std::abs(1.0)) == 8 && sizeof(std::pow(1.0f, 2.0f)) == 4, "");

__global__ void f(const T *x, T *y, int64_t n) {
    assert(n > 0);
    std::uint32_t bits;
    std::memcpy(&bits, x, sizeof bits);
    T best = -INFINITY;
    for (std::size_t i : {0, 1, 2}) best = max(best, std::fmax(sqrt(x[i]), std::sqrt(x[i])));
    y[0] = std::isnan(best) ? NAN : best + std::abs(x[1]) + std::pow(x[2], 2) + min(BLOCK_THREADS, (int)bits);
    y[1] = std::sqrt(n) + std::log2(BLOCK_THREADS) + std::pow(x[0], 0.5) + std::fmax(x[0], 0.0) + std::pow(2, n);
    if (n == 7) std::printf("%" PRId64 " at %ld\n", n, (long)std::clock());
}
