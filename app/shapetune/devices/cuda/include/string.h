// NVRTC has memcpy and memset built in, and CUDA has no other string function for a GPU.
#include <stddef.h>
