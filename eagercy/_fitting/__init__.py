"""Modules, optimizers, SciPy's minimizers and checkpoints."""
