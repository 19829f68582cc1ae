"""Function transforms: gradients, Jacobians and recomputation."""
