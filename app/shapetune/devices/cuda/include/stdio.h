// NVRTC has printf built in, and a GPU has no files.
#include <stddef.h>
