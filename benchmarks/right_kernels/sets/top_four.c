void insertion(const float *x, float *values, long *places, long m, long n) {
    for (long i = 0; i < m; i++, x += n, values += 4, places += 4)
        for (long j = 0; j < n; j++) {
            if (j >= 4 && !(x[j] > values[3])) continue;
            long at = j < 4 ? j : 3;
            for (; at && x[j] > values[at - 1]; at--) values[at] = values[at - 1], places[at] = places[at - 1];
            values[at] = x[j], places[at] = j;
        }
}
