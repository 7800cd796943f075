// Enough of CUDA to execute kernels on the host, for their indexing and their barriers. It says nothing of speed.
//
// Blocks run one after another. A block's threads are fibers: each runs until it must wait, in rising order in one
// block and falling order in the next, so a missing barrier shows as a wrong result.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) double2 { double x, y; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host {
enum { MAX_THREADS = 1024, STACK_BYTES = 64 * 1024, SHARED_BYTES = 256 * 1024 };
struct Barrier { int arrived, turn; };

static jmp_buf scheduler, fibers[MAX_THREADS];
static bool finished[MAX_THREADS];
static struct { Barrier *barrier; int turn; } waits[MAX_THREADS];
static int created, current, threads;
static long progress;
static Barrier block_barrier, warp_barriers[32];
static void (*kernel)(void **);
static void **arguments;
static const char *fault;
alignas(16) static unsigned char dynamic_shared[SHARED_BYTES];

static int lane() { return current % 32; }

static void yield() {
    if (!_setjmp(fibers[current])) _longjmp(scheduler, 1);
}

// A thread that has left the kernel never arrives, so the block is then reported as stuck.
static void wait_at(Barrier &barrier, int expected) {
    const int turn = barrier.turn;
    progress++;
    if (++barrier.arrived == expected) barrier = {0, turn + 1};
    waits[current] = {&barrier, turn};
    if (barrier.turn == turn) yield();
}

// Every lane offers a value, and gets all 32. Two shelves in turn let a lane move on while others still read.
template <typename Value> const Value *exchange(Value value) {
    static Value shelves[32][2][32];
    Barrier &barrier = warp_barriers[current / 32];
    Value *shelf = shelves[current / 32][barrier.turn % 2];
    shelf[lane()] = value;
    wait_at(barrier, 32);
    return shelf;
}

static void fiber() {
    for (;;) {
        yield();
        kernel(arguments);
        finished[current] = true;
        progress++;
    }
}

// ucontext gives a fiber its stack. After that _longjmp switches, with no system call.
static void create_fiber() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber, 0);
    current = created++;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(int thread) {
    if (waits[thread].barrier && waits[thread].barrier->turn == waits[thread].turn) return;
    current = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

// Each warp goes as far as it can before the next has a turn.
static void run_block(bool falling) {
    memset(finished, 0, threads), memset(waits, 0, threads * sizeof waits[0]);
    const int warps = (threads + 31) / 32;
    for (long before = -1; before != progress;) {
        before = progress;
        for (int w = 0; w < warps; w++)
            for (long turn = -1; turn != progress;) {
                turn = progress;
                for (int i = 32 * w; i < 32 * w + 32; i++) {
                    const int thread = falling ? 32 * warps - 1 - i : i;
                    if (thread < threads && !finished[thread]) resume(thread);
                }
            }
    }
    if (memchr(finished, false, threads)) {
        fault = "a block is stuck: not all of its threads reach a barrier or a shuffle";
        created = 0, block_barrier = {};
        memset(warp_barriers, 0, sizeof warp_barriers);
    }
}

// `sizes` has the grid, the block, the bytes of dynamic shared memory, and the first block to run along x.
// Returns what went wrong, or null.
static const char *launch(void (*function)(void **), void **args, const unsigned *sizes) {
    static bool falling;
    gridDim = {sizes[0], sizes[1], sizes[2]}, blockDim = {sizes[3], sizes[4], sizes[5]};
    kernel = function, arguments = args, fault = nullptr;
    threads = blockDim.x * blockDim.y * blockDim.z;
    while (created < threads) create_fiber();
    unsigned char *const guard = dynamic_shared + sizes[6];
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = sizes[7]; blockIdx.x < gridDim.x && !fault; blockIdx.x++) {
                memset(dynamic_shared, 0xff, sizes[6] + 1024);  // NaN
                run_block(falling = !falling);
                if (*guard != 0xff || memcmp(guard, guard + 1, 1023)) fault = "it wrote past its dynamic shared memory";
            }
    return fault;
}

struct Pointer {
    void *address;
    template <typename Target> operator Target *() const { return static_cast<Target *>(address); }
};
}  // namespace host

// The code is built with -fsanitize=alignment,bounds, and these stand in for the sanitizer's library.
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *) { host::fault = "a misaligned access"; }
extern "C" void __ubsan_handle_out_of_bounds(void *, void *) { host::fault = "an index outside a fixed array"; }

static void __syncthreads() { host::wait_at(host::block_barrier, host::threads); }

template <typename Value> Value __shfl_xor_sync(unsigned, Value value, int mask) {
    return host::exchange(value)[host::lane() ^ mask];
}

template <typename Value> Value __shfl_down_sync(unsigned, Value value, int delta) {
    const Value *all = host::exchange(value);
    return host::lane() + delta < 32 ? all[host::lane() + delta] : value;
}

// Only one fiber runs at a time.
template <typename Value, typename Other> Value atomicAdd(Value *to, Other value) {
    const Value old = *to;
    *to += value;
    return old;
}

template <typename Value, typename Other> Value atomicMax(Value *to, Other value) {
    const Value old = *to;
    if (value > old) *to = value;
    return old;
}

template <typename Value> void __stwb(Value *to, Value value) { *to = value; }

static float __int_as_float(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#define __expf expf
static float rsqrtf(float value) { return 1 / sqrtf(value); }
