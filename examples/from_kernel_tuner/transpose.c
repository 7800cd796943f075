// The same params on the CPU: what a block of threads would move is one tile.
#define WIDTH (block_size_x * tile_size_x)
#define HEIGHT (block_size_y * tile_size_y)

void transpose(float *out, const float *a, int n) {
    for (int top = 0; top < n; top += HEIGHT)
        for (int left = 0; left < n; left += WIDTH)
            for (int x = left; x < left + WIDTH && x < n; x++)
                for (int y = top; y < top + HEIGHT && y < n; y++) out[x * n + y] = a[y * n + x];
}
