void by_row(const int *starts, const int *columns, const float *values, const float *x, float *y, long p, long z,
            long n) {
    for (long row = 0; row + 1 < p; row++) {
        float sum = 0;
        for (long at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
        y[row] = sum;
    }
}
