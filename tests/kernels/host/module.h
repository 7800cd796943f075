// What the test double of the driver adds to the emulator: parameters passed as the driver passes them, a scripted
// clock, and a bad address reported as a GPU reports it.
#include <signal.h>

#include <utility>

#include "cuda.h"
#include "halves.h"

#define __CUDA_ARCH__ 900
#define EXPORT extern "C" __attribute__((visibility("default")))

namespace host {
static long long cycles;

static void on_bad_address(int) {
    fault = "an illegal address";
    memset(finished, true, threads);
    created = 0, block_barrier = {};
    memset(warp_barriers, 0, sizeof warp_barriers);
    _longjmp(scheduler, 1);
}

template <typename... Parameter, size_t... INDEX>
void call(void (*function)(Parameter...), void **args, std::index_sequence<INDEX...>) {
    auto read = []<typename Value>(const void *from, Value *) {
        Value value;
        memcpy(&value, from, sizeof value);
        return value;
    };
    function(read(args[INDEX], (Parameter *)nullptr)...);
}

template <typename... Parameter> void call(void (*function)(Parameter...), void **args) {
    call(function, args, std::index_sequence_for<Parameter...>{});
}

// Ends with 0.
template <typename... Parameter> const int *parameter_sizes(void (*)(Parameter...)) {
    static const int sizes[] = {sizeof(Parameter)..., 0};
    return sizes;
}

static const char *guarded_launch(void (*function)(void **), void **args, const unsigned *sizes, long long *spent) {
    struct sigaction ours = {}, theirs;
    ours.sa_handler = on_bad_address, ours.sa_flags = SA_NODEFER;
    while (created < (int)(sizes[3] * sizes[4] * sizes[5])) create_fiber();
    sigaction(SIGSEGV, &ours, &theirs);
    cycles = 0;
    const char *found = launch(function, args, sizes);
    *spent = cycles;
    sigaction(SIGSEGV, &theirs, nullptr);
    return found;
}
}  // namespace host

// The code is built with -fsanitize-coverage=trace-pc, so each basic block that runs is one cycle.
extern "C" __attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc() { host::cycles++; }

static long long clock64() { return host::cycles += 100; }
