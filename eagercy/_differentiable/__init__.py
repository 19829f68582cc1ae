"""`differentiable`: NumPy code, followed through its source."""
