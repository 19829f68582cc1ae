"""How each family of ops becomes machine code."""

from eagercy._compile.lowerings import chains, control_flow, elementwise, indexing, linalg, moves, reductions

__all__ = ["chains", "control_flow", "elementwise", "indexing", "linalg", "moves", "reductions"]
