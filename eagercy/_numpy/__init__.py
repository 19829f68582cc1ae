"""Each function with NumPy's semantics, once. Methods, ufuncs and the Array API are views of these."""
