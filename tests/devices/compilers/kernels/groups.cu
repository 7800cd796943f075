#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

#include <cstdint>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;

__global__ void f(const T *x, T *y, uint64_t start) {
    __shared__ T staged[BLOCK_THREADS];
    cg::thread_block block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline();
    pipeline.producer_acquire();
    cuda::memcpy_async(&staged[threadIdx.x], &x[start + threadIdx.x], sizeof(T), pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    block.sync();
    y[threadIdx.x / 32] = cg::reduce(cg::tiled_partition<32>(block), staged[threadIdx.x], cg::plus<T>());
}
