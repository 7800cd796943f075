def library(x, y):
    """As one would write it in NumPy or CuPy, with 16-bit elements computed on as float32."""
    powers = xp.subtract(x, x.max(axis=1, keepdims=True), dtype="float32" if x.itemsize == 2 else None)
    xp.exp(powers, out=powers)
    xp.divide(powers, powers.sum(axis=1, keepdims=True), out=y, casting="unsafe")


def reference(x):
    if not x.size:
        return x
    x = x.astype("float32") if x.itemsize == 2 else x
    powers = xp.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True, dtype="float64").astype(x.dtype)
