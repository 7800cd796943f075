#include <math.h>
#include <stdint.h>

#include <cub/cub.cuh>
#include <cmath>
#include <type_traits>

using namespace std;

__global__ void f(const T *x, T *y) {
    using Sort = cub::BlockRadixSort<T, BLOCK_THREADS, ITEMS_PER_THREAD>;
    using Reduce = cub::BlockReduce<T, BLOCK_THREADS>;
    __shared__ Sort::TempStorage sorting;
    __shared__ Reduce::TempStorage reducing;
    T items[ITEMS_PER_THREAD];
    cub::LoadDirectBlocked(threadIdx.x, x, items);
    Sort(sorting).Sort(items);
    y[threadIdx.x] = fmax(sqrt(Reduce(reducing).Sum(items[0])), -INFINITY);
}
