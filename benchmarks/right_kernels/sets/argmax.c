void first(const float *x, long *place, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        long best = 0;
        for (long j = 1; j < n; j++)
            if (x[j] > x[best]) best = j;
        place[i] = best;
    }
}
