"""How NumPy's own functions treat tensors."""
