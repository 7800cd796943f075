// The CPU has no constant memory, so `weights` arrives as a pointer like any other array.

template <typename U, int SIZE, int COUNT>
static void strip(const U *image, const U *weights, U *result, long pitch) {
    U sums[COUNT] = {};
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++)
#pragma GCC unroll 1
            for (int x = 0; x < COUNT; x++) sums[x] += weights[i * SIZE + j] * image[i * pitch + j + x];
    for (int x = 0; x < COUNT; x++) result[x] = sums[x];
}

template <typename U, int SIZE, int STRIP>
void convolve(const U *image, const U *weights, U *result, long height, long width) {
    const long pitch = width + SIZE - 1;
    for (long y = 0; y < height; y++) {
        long x = 0;
        for (; x + STRIP <= width; x += STRIP)
            strip<U, SIZE, STRIP>(image + y * pitch + x, weights, result + y * width + x, pitch);
        for (; x < width; x++) strip<U, SIZE, 1>(image + y * pitch + x, weights, result + y * width + x, pitch);
    }
}
