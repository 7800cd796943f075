// Each thread moves tile_size_x by tile_size_y elements of an n by n matrix.
__global__ void transpose(float *out, const float *a, int n) {
    int left = blockIdx.x * block_size_x * tile_size_x + threadIdx.x;
    int top = blockIdx.y * block_size_y * tile_size_y + threadIdx.y;
    for (int j = 0; j < tile_size_y; j++)
        for (int i = 0; i < tile_size_x; i++) {
            int x = left + i * block_size_x, y = top + j * block_size_y;
            if (x < n && y < n) out[x * n + y] = a[y * n + x];
        }
}
