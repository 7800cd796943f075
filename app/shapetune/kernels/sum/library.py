def library(x, y):
    """NumPy's or CuPy's, which would add bfloat16 up in bfloat16 unless told otherwise."""
    if x.itemsize == 2:
        y[...] = x.sum(axis=1, dtype="float32")
    else:
        x.sum(axis=1, out=y)


def reference(x):
    return (x.astype("float32") if x.itemsize == 2 else x).sum(axis=1, dtype="float64")
