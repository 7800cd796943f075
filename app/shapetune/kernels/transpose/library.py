def library(x, y):
    """NumPy's or CuPy's strided copy."""
    xp.copyto(y, x.T)
