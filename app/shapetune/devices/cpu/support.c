// The CPU device's stopwatch and its peak-rate loops. Timing from C keeps Python's call cost out.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>

#define EXPORT __attribute__((visibility("default")))

// A list of these ends with a null `run`.
struct step {
    void (*run)(void **);
    void **args;
};

static sigjmp_buf escape;
static void *stoppable_library;
static volatile sig_atomic_t overdue;

static double now(void) {
    static time_t epoch;  // keeps nanoseconds within a double's precision
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    if (!epoch) epoch = t.tv_sec;
    return (t.tv_sec - epoch) + t.tv_nsec * 1e-9;
}

static void *library_of(void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : 0;
}

// Leaves a run only while it is in the candidate's own code: inside libc it might hold a lock.
static void on_alarm(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    void *counter = 0;
#if defined(__x86_64__)
    counter = (void *)machine->gregs[REG_RIP];
#elif defined(__aarch64__)
    counter = (void *)machine->pc;
#endif
    overdue = 1;
    if (stoppable_library && library_of(counter) == stoppable_library) siglongjmp(escape, 1);
}

static void set_alarm(double seconds) {
    struct itimerval timer = {{0, seconds ? 200 : 0}, {seconds, (seconds - (long)seconds) * 1e6}};
    setitimer(ITIMER_REAL, &timer, 0);
}

static void run(const struct step *step) {
    for (; step->run; step++) step->run(step->args);
}

// Mean seconds a run, or -1 if a nonzero `cutoff` passed first. `code` is an address in the candidate.
EXPORT double time_runs(const struct step *setup, const struct step *steps, long runs, double cutoff, void *code) {
    overdue = 0;
    if (cutoff) {
        struct sigaction action = {.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO | SA_RESTART};
        sigaction(SIGALRM, &action, 0);
        stoppable_library = library_of(code);
        if (sigsetjmp(escape, 1)) {
            set_alarm(0);
            return -1;
        }
    }
    // With nothing to restore between runs, one pair of clock readings spans them all.
    long together = setup->run ? 1 : runs;
    double total = 0;
    for (long done = 0; done < runs; done += together) {
        run(setup);
        if (cutoff) set_alarm(cutoff);
        double before = now(), start = now();
        for (long i = 0; i < together; i++) run(steps);
        double elapsed = now() - start, reading = start - before;
        total += reading < 200e-9 ? elapsed - reading : elapsed;
    }
    if (cutoff) set_alarm(0);
    return overdue ? -1 : total / runs;
}

EXPORT void copy_bytes(void **args) { memcpy(args[0], args[1], (size_t)args[2]); }
EXPORT void zero_bytes(void **args) { memset(args[0], 0, (size_t)args[1]); }
EXPORT void do_nothing(void **args) {}

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 16 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
typedef float lanes __attribute__((vector_size(4 * LANES)));

// Enough independent multiply-adds to fill the pipelines. Returns how many operations it did.
EXPORT double multiply_add(long rounds) {
    static volatile float seed = 0.5f, sink;
    lanes factor = (lanes){0} + seed, term = (lanes){0} + seed, chains[CHAINS];
    for (int c = 0; c < CHAINS; c++) chains[c] = (lanes){0} + seed;
    for (long i = 0; i < rounds; i++)
#pragma GCC unroll 16
        for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * factor + term;
    for (int c = 1; c < CHAINS; c++) chains[0] += chains[c];
    for (int lane = 0; lane < LANES; lane++) sink += chains[0][lane];
    return 2.0 * LANES * CHAINS * rounds;
}
