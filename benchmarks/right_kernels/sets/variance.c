// The second sum corrects for the rounding of the mean.
void two_pass(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        float mean = 0, sum = 0, squares = 0;
        for (long j = 0; j < n; j++) mean += x[j];
        mean /= n;
        for (long j = 0; j < n; j++) sum += x[j] - mean, squares += (x[j] - mean) * (x[j] - mean);
        y[i] = (squares - sum * sum / n) / n;
    }
}

// One pass, in double, about the row's first element.
void shifted(const float *x, float *y, long m, long n) {
    for (long i = 0; i < m; i++, x += n) {
        double sum = 0, squares = 0;
        for (long j = 0; j < n; j++) {
            const double step = (double)x[j] - x[0];
            sum += step, squares += step * step;
        }
        y[i] = (squares - sum * sum / n) / n;
    }
}
