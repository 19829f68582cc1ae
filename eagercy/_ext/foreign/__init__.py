"""Ops that run users' code: Python callables, custom ops and ufuncs."""
