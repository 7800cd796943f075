// For 16-bit types. A block computes a BM x BN tile of c, and each warp a strip 32 columns wide and up to 64
// rows high, in float. Slices of depth BK arrive in shared memory STAGES - 1 ahead of their use.
#include "instructions.cuh"

constexpr int CHUNK = 8;  // the elements in 16 bytes; one chunk pads each row, so that rows start in different banks

// The HEIGHT x WIDTH piece of a matrix at (top, left), with zeros beyond its edges.
template <int HEIGHT, int WIDTH, int THREADS>
__device__ void fetch(T *to, const T *matrix, Index rows, Index columns, Index top, Index left) {
#pragma unroll
    for (int first = 0; first < HEIGHT * WIDTH; first += THREADS * CHUNK) {
        const int at = first + threadIdx.x * CHUNK;
        if (at >= HEIGHT * WIDTH) break;
        const Index row = top + at / WIDTH, column = left + at % WIDTH, offset = row * columns + column;
        T *chunk = to + at / WIDTH * (WIDTH + CHUNK) + at % WIDTH;
        if (row >= rows || column >= columns) {
            *reinterpret_cast<uint4 *>(chunk) = uint4{0, 0, 0, 0};
        } else if (column + CHUNK <= columns && offset % CHUNK == 0) {
            start_copy(chunk, matrix + offset);
        } else {
#pragma unroll
            for (int j = 0; j < CHUNK; j++) chunk[j] = column + j < columns ? matrix[offset + j] : T(0.0f);
        }
    }
}

template <int BM, int BN, int BK, int STAGES>
__global__ void __launch_bounds__(BM < 64 ? BN : 2 * BN)
tensor_cores(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, int m, int n, int k) {
    constexpr int DOWN = BM < 64 ? 1 : 2, ACROSS = BN / 32, THREADS = 32 * DOWN * ACROSS, STRIP = BM / DOWN;
    constexpr int A_PITCH = BK + CHUNK, B_PITCH = (TRANSPOSED ? BK : BN) + CHUNK;
    constexpr int STAGE = BM * A_PITCH + (TRANSPOSED ? BN : BK) * B_PITCH;
    extern __shared__ __align__(16) unsigned char memory[];

    const int tiles_across = (n - 1) / BN + 1, slices = (k - 1) / BK + 1;
    const int top = blockIdx.x / tiles_across * BM, left = blockIdx.x % tiles_across * BN;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int strip_top = warp / ACROSS * STRIP, strip_left = warp % ACROSS * 32;
    auto a_slice = [&](int slice) { return reinterpret_cast<T *>(memory) + slice % STAGES * STAGE; };
    auto b_slice = [&](int slice) { return a_slice(slice) + BM * A_PITCH; };

    float sums[STRIP / 16][4][4] = {};
    // The first turns only fetch. Every turn ends a group of copies, so that counting groups counts slices.
    for (int slice = 1 - STAGES; slice < slices; slice++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();  // this slice is whole, and no warp still reads the one before, whose place is filled next
        const int ahead = slice + STAGES - 1;
        if (ahead < slices) {
            fetch<BM, BK, THREADS>(a_slice(ahead), a, m, k, top, (Index)ahead * BK);
            if (TRANSPOSED) fetch<BN, BK, THREADS>(b_slice(ahead), b, n, k, left, (Index)ahead * BK);
            else fetch<BK, BN, THREADS>(b_slice(ahead), b, k, n, (Index)ahead * BK, left);
        }
        end_copy_group();
        if (slice < 0) continue;

        // In a 16x16 piece, a lane points at row lane % 16, in the left or the right half.
        const T *a_own = a_slice(slice) + (strip_top + lane % 16) * A_PITCH + lane / 16 * 8;
        // A transposed b already lies as the instruction wants it: each line is one column, running along k.
        const int eight = strip_left + lane / 16 * 8;
        const T *b_own = b_slice(slice) + (TRANSPOSED ? (eight + lane % 8) * B_PITCH + lane / 8 % 2 * 8
                                                      : lane % 16 * B_PITCH + eight);
#pragma unroll
        for (int p = 0; p < BK; p += 16) {
            unsigned a_part[4], b_parts[2][4];
#pragma unroll
            for (int j = 0; j < 2; j++) {
                if (TRANSPOSED) load_matrices(b_parts[j], b_own + 16 * j * B_PITCH + p);
                else load_matrices_transposed(b_parts[j], b_own + p * B_PITCH + 16 * j);
            }
#pragma unroll
            for (int i = 0; i < STRIP / 16; i++) {
                load_matrices(a_part, a_own + 16 * i * A_PITCH + p);
#pragma unroll
                for (int j = 0; j < 4; j++) multiply_add<T>(sums[i][j], a_part, b_parts[j / 2] + j % 2 * 2);
            }
        }
    }

#pragma unroll
    for (int i = 0; i < STRIP / 8; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const int row = top + strip_top + 8 * i + lane / 4, column = left + strip_left + 8 * j + lane % 4 * 2;
            if (row >= m || column >= n) continue;
            const Vector<T, 2> pair = {{T(sums[i / 2][j][i % 2 * 2]), T(sums[i / 2][j][i % 2 * 2 + 1])}};
            T *to = c + (Index)row * n + column;
            if (n % 2 == 0) {
                pair.store(to);
            } else {
                to[0] = pair.items[0];
                if (column + 1 < n) to[1] = pair.items[1];
            }
        }
}
