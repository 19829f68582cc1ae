"""How each family of ops becomes machine code."""

from eagercy._compile.lowerings import control_flow, elementwise, indexing, linalg, moves, reductions

__all__ = ["control_flow", "elementwise", "indexing", "linalg", "moves", "reductions"]
