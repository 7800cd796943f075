// The operations that a packed candidate may do on two 16-bit elements at once. `Pair` is its item.

__device__ Pair add(Pair a, Pair b) { return __hadd2(a, b); }
__device__ Pair subtract(Pair a, Pair b) { return __hsub2(a, b); }
__device__ Pair multiply(Pair a, Pair b) { return __hmul2(a, b); }
__device__ Pair square(Pair a) { return __hmul2(a, a); }
__device__ Pair multiply_add(Pair a, Pair b, Pair c) { return __hfma2(a, b, c); }
__device__ Pair negative(Pair a) { return __hneg2(a); }
__device__ Pair absolute(Pair a) { return __habs2(a); }
__device__ Pair minimum(Pair a, Pair b) { return __hmin2_nan(a, b); }
__device__ Pair maximum(Pair a, Pair b) { return __hmax2_nan(a, b); }
