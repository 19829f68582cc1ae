"""The functions of arrays that stand for SciPy's. A module here is imported when a function of its family is met."""
