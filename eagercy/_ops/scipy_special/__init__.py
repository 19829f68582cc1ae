"""The special functions that SciPy computes, with their derivatives. SciPy is imported when one of them first runs."""
