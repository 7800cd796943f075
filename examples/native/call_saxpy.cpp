// Calls a winner of examples/saxpy on the CPU. docs/http.md says how to fetch its library and its symbol.
//   c++ -std=c++17 call_saxpy.cpp -ldl -o call_saxpy && ./call_saxpy ./winner.so SYMBOL
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>

// Every winner has this signature, whatever its source declares.
using Winner = void (*)(void **args);

constexpr int N = 1024;
// 64 bytes is the most that a winner on the CPU asks for.
alignas(64) static float x[N], y[N];

int main(int argc, char **argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: %s LIBRARY SYMBOL\n", argv[0]);
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, argv[2]) : nullptr;
    if (!symbol) {
        std::fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;

    // The set's arguments, in order: an array as its address, and a scalar as a pointer to the set's dtype.
    float alpha = 2;
    std::int32_t n = N;
    void *args[] = {y, x, &alpha, &n};
    reinterpret_cast<Winner>(symbol)(args);

    std::printf("y[0] = %g, y[%d] = %g\n", y[0], N - 1, y[N - 1]);
}
