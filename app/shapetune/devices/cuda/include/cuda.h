// The driver API is host code, which NVRTC refuses. Kernels include it out of habit.
#include <cuda_runtime.h>
