"""Shapes, type aliases and small helpers that import nothing else of the package."""
