#include <math.h>

void radix_2(const float *re, const float *im, float *out_re, float *out_im, long n) {
    for (long i = 0; i < n; i++) {
        long reversed = 0;
        for (long bit = 1; bit < n; bit *= 2) reversed = 2 * reversed + ((i & bit) != 0);
        out_re[reversed] = re[i], out_im[reversed] = im[i];
    }
    for (long half = 1; half < n; half *= 2)
        for (long j = 0; j < half; j++) {
            const float angle = -3.14159265f * j / half, cosine = cosf(angle), sine = sinf(angle);
            for (long low = j; low < n; low += 2 * half) {
                const long high = low + half;
                const float turned_re = cosine * out_re[high] - sine * out_im[high];
                const float turned_im = cosine * out_im[high] + sine * out_re[high];
                out_re[high] = out_re[low] - turned_re, out_im[high] = out_im[low] - turned_im;
                out_re[low] += turned_re, out_im[low] += turned_im;
            }
        }
}
