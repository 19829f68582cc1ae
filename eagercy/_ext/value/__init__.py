"""Dtypes, memory and tensors, and conversion from and to Python data."""
