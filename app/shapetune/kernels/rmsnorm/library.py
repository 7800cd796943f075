def library(x, weight, y, eps):
    """As one would write it in NumPy or CuPy, with 16-bit elements computed on as float32."""
    wide = "float32" if x.itemsize == 2 else None
    scale = 1 / xp.sqrt(xp.square(x, dtype=wide).mean(axis=1, keepdims=True) + eps)
    xp.multiply(xp.multiply(x, scale, dtype=wide), weight, out=y, dtype=wide, casting="unsafe")


def reference(x, weight, eps):
    if x.itemsize == 2:
        x, weight = x.astype("float32"), weight.astype("float32")
    mean_square = (x * x).mean(axis=1, keepdims=True, dtype="float64")
    return x / xp.sqrt(mean_square + eps).astype(x.dtype) * weight
