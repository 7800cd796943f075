def library(x, y):
    """NumPy's or CuPy's strided copy."""
    xp.copyto(y, x.swapaxes(1, 2))
