enum { BLOCK = 256 };

void serial(const float *x, float *y, long n) {
    float sum = 0;
    for (long i = 0; i < n; i++) y[i] = sum += x[i];
}

void in_double(const float *x, float *y, long n) {
    double sum = 0;
    for (long i = 0; i < n; i++) y[i] = sum += x[i];
}

// Each block is scanned by doubling strides, as on a GPU, and then gets what came before it.
void blocked(const float *x, float *y, long n) {
    for (long first = 0; first < n; first += BLOCK) {
        const long end = first + BLOCK < n ? first + BLOCK : n;
        for (long i = first; i < end; i++) y[i] = x[i];
        for (long stride = 1; stride < BLOCK; stride *= 2)
            for (long i = end - 1; i >= first + stride; i--) y[i] += y[i - stride];
        if (first)
            for (long i = first; i < end; i++) y[i] += y[first - 1];
    }
}
