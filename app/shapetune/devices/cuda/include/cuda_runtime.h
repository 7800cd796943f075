// Under nvcc this header brings the C library's with it, and kernels count on that.
#include_next <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>
#if __cplusplus >= 201703L && __has_include(<cuda/std/climits>)
#include <limits.h>
#endif
