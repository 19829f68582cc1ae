"""The interpreter of traced graphs, and the calls of traced functions."""
