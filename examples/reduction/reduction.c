// Independent sums vectorise without -ffast-math. `partial` arrives zeroed.
void sum_by_lane(const T *restrict x, T *restrict partial, long n) {
    long i = 0;
    for (; i + LANES <= n; i += LANES)
        for (int lane = 0; lane < LANES; lane++) partial[lane] += x[i + lane];
    for (; i < n; i++) partial[0] += x[i];
}

void sum_lanes(const T *partial, T *total) {
    *total = 0;
    for (int lane = 0; lane < LANES; lane++) *total += partial[lane];
}
