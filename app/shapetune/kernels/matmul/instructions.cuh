// The PTX that `tensor_cores.cu` needs, for sm_80 and later. NVRTC's packages do not carry all of <mma.h>.
#pragma once
#include "vector.cuh"

__device__ inline unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// 16 bytes from global to shared memory, in the background.
__device__ inline void start_copy(void *to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
}

__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until no more than PENDING of this thread's groups are unfinished.
template <int PENDING> __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four 8x8 matrices from shared memory. Lanes 8i to 8i + 7 give the addresses of matrix i's rows.
__device__ inline void load_matrices(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ inline void load_matrices_transposed(unsigned (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// c (16x8) += a (16x16) times b (16x8), over a warp. Lane 4g + t holds columns 2t and 2t + 1 of c's rows g and g + 8.
template <typename U> __device__ void multiply_add(float (&c)[4], const unsigned (&a)[4], const unsigned *b);

#define MULTIPLY_ADD(U, TYPE)                                                                                 \
    template <> __device__ inline void multiply_add<U>(float(&c)[4], const unsigned(&a)[4], const unsigned *b) { \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "                           \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                         \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                     \
    }
MULTIPLY_ADD(__half, "f16")
MULTIPLY_ADD(__nv_bfloat16, "bf16")
