// Sharing a loop among the cores. The threads last for one call: a pool would start them sooner, but would spin beside
// the program's own threads, and hang after a fork. Compile with -pthread and -D_GNU_SOURCE.
#ifndef THREADS_H
#define THREADS_H
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum { MOST_THREADS = 64, TURNS = 8 };

typedef struct {
    void (*run)(const void *call, long first, long count);
    const void *call;
    long items, step, next;
} Loop;

// Each thread takes a few items at a time, so that one which starts late holds nobody up.
static void *take_turns(void *shared) {
    Loop *loop = shared;
    for (long first; (first = __atomic_fetch_add(&loop->next, loop->step, __ATOMIC_RELAXED)) < loop->items;)
        loop->run(loop->call, first, loop->items - first < loop->step ? loop->items - first : loop->step);
    return 0;
}

// Those that this process may use, or fewer if it tells its numerical libraries so.
static long usable_cores(void) {
    cpu_set_t allowed;
    const char *setting = getenv("OMP_NUM_THREADS");
    const long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    const long wanted = setting ? strtol(setting, 0, 10) : 0;
    return wanted > 0 && wanted < cores ? wanted : cores;
}

// Calls `run` on all the items, in multiples of `unit`, with up to `threads` threads.
static void share_out(void (*run)(const void *, long, long), const void *call, long items, long unit, long threads) {
    const long units = (items + unit - 1) / unit, limits[] = {units, MOST_THREADS, usable_cores()};
    for (int i = 0; i < 3; i++) threads = limits[i] < threads ? limits[i] : threads;
    if (threads < 2) return run(call, 0, items);
    Loop loop = {run, call, items, (units + TURNS * threads - 1) / (TURNS * threads) * unit, 0};
    pthread_t others[MOST_THREADS];
    int started = 0;
    while (started < threads - 1 && !pthread_create(&others[started], 0, take_turns, &loop)) started++;
    take_turns(&loop);
    while (started) pthread_join(others[--started], 0);
}
#endif
