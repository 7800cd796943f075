#include <mma.h>

using namespace nvcuda;

__global__ void f(const half *a, const half *b, T *c) {
    wmma::fragment<wmma::matrix_a, m, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, m, 16, 16, half, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, m, 16, 16, T> sum;
    wmma::fill_fragment(sum, 0);
    wmma::load_matrix_sync(left, a, 16);
    wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(sum, left, right, sum);
    wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);
}
