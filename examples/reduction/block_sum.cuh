#pragma once

__device__ T warp_sum(T value) {
    for (int offset = 16; offset; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
    return value;
}

// Thread 0 gets the sum. It needs one T of dynamic shared memory for each warp.
__device__ T block_sum(T value) {
    extern __shared__ T by_warp[];
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return threadIdx.x < 32 ? warp_sum(threadIdx.x < BLOCK / 32 ? by_warp[threadIdx.x] : 0) : 0;
}
