def library(a, b, c):
    """cuBLAS on a GPU, NumPy's BLAS on the CPU."""
    if xp.__name__ == "numpy" and a.itemsize == 2:  # BLAS has no half precision
        c[...] = a.astype("float32") @ b.astype("float32")
    else:
        xp.matmul(a, b, out=c)


def reference(a, b):
    if a.itemsize == 2:
        return a.astype("float32") @ b.astype("float32")
    return a @ b
