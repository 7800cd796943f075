// From libcu++, so that these types agree with those that CUB declares.
#include <cuda/std/cstdint>
#ifndef SIZE_MAX
#define SIZE_MAX UINT64_MAX
#endif
